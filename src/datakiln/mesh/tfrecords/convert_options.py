"""The settings that converting TFRecords depends on."""

from dataclasses import dataclass

from datakiln.mesh.tfrecords.metadata import DeclaredField, RecordMetadata


@dataclass(frozen=True)
class RecordOptions:
    """How to convert one split's TFRecords."""

    metadata: RecordMetadata
    kept: tuple[DeclaredField, ...]
    """The fields to write."""
    limit: int | None
    """The most records to convert."""
    tiled: bool
    """Whether to store a static field once for each frame."""
    gzip: bool
    """Whether to compress what is written."""
    tensorflow: bool
    """Whether TensorFlow reads and parses the records."""
    cell_type: str | None
    """The type of the cells, if the settings name it."""
