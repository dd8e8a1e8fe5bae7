"""A solver's own output, in which each run is one trajectory."""
