"""Reads each solver's format as frames of parts, with no regard to what a dataset makes of them."""
