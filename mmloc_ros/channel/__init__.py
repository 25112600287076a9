"""Propagation and receiver models for mmWave and light."""
