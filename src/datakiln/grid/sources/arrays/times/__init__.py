"""When a variable's records are: which arrays date them, and what their numbers mean."""
