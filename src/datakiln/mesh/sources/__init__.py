"""Each file format, read as trajectories."""
