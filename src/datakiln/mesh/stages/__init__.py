"""The work of each job that builds a mesh dataset."""
