"""The methods of the mmWave paper, for comparison."""
