"""The code that writes archives."""
