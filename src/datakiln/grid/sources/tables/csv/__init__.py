"""CSV, TSV and other tables in plain text."""
