"""Feather, Parquet and CSV, read as batches of rows."""
