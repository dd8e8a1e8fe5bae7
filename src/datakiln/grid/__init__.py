"""Gridded data: normalized cubes, the patches that a model trains on, and maps of its predictions."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
