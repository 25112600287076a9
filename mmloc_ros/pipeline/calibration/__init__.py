"""Self-calibration of one robot: the clock offset and the mounts of its radio."""
