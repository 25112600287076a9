"""Planar geometry, measurement and estimate types, the site, settings and errors."""
