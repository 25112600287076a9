"""Metrics, bounds, plots and the papers' experiments."""
