"""Writing an archive."""
