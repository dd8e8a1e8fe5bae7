"""Each channel's maps as the fit and the cubes see them: loaded or derived, without land and held-out targets."""
