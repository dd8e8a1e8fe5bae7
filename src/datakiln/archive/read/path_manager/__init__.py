"""Serves archives as `ffrecord://` paths through a path manager of iopath, which is how detectron2 opens files."""
