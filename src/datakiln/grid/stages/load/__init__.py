"""The load stage, which brings each source onto the dataset's grid and time step."""
