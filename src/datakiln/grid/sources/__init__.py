"""Each file format, read as arrays or as rows."""
