"""Pure functions on arrays, which bring a source onto a dataset's grid and time step."""
