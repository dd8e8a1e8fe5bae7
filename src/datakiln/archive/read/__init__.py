"""The classes that read archives at training time."""
