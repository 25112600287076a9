"""Simulated sites, trajectories and sensors. No estimator imports this package."""
