"""Finds a solver's runs, and makes each into the frames of a trajectory."""
