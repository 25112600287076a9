"""Detectors, detection batches, the measurement model and data association."""
