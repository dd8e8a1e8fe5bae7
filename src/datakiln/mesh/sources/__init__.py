"""Reads each format of source as trajectories: TFRecords in `records`, and a solver's files in `runs`."""
