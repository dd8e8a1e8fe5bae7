"""The work of each job that builds a grid dataset."""
