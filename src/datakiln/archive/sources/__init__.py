"""Where an archive's members come from."""
