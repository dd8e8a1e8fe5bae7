"""FFRecord archives: the ffrecord library's classes in pure Python, and `ffrecord://` for iopath and fsspec."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
