"""When each of a source's records is, and which time step it counts in."""
