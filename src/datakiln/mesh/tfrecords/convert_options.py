"""The settings that converting TFRecords depends on."""

from dataclasses import dataclass

from datakiln.mesh.tfrecords.metadata import DeclaredField, RecordMetadata

VITALS_FILE = "vitals.json"
"""What converting a split hands to checking: each trajectory's `Vitals`, and where each type of cell was first seen."""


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
    excluded: tuple[int, ...] = ()
    """The records to leave out, numbered from 0 through all the split's files."""


@dataclass(frozen=True)
class TrajectoryCheckOptions:
    """Which converted splits to check against each other."""

    splits: tuple[tuple[str, str], ...]
    """Each split, with the label of the stage that converted it."""
    metadata: str
    """The text of the `meta.json` to publish."""
    allow: tuple[str, ...]
