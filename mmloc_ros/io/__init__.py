"""Bags, CSV directories, sites, models and pose files."""
