"""Brings sources onto this machine, and out of their zips, before a dataset is planned."""
