"""Any `tf.Example` or `tf.SequenceExample` records, as HDF5 files that are read in any order without TensorFlow."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
