"""Where a variable lies: which arrays are its latitudes and longitudes, and the grid that they form."""
