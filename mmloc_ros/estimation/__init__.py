"""Sensor-independent estimation: motion model, Schmidt filter, banded solver, integrity."""
