"""The functions of the one-off scripts that datakiln replaces, with their signatures, for code that calls them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
