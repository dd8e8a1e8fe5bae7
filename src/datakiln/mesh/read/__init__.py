"""The classes and functions that read a built mesh dataset at training time."""
