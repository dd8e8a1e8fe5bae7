"""Names in a split's HDF5 file, and the fields that mean something to us."""

from collections.abc import Container
from typing import Literal

FieldKind = Literal["static", "dynamic", "ragged"]

STORED_SPLIT = "split.h5"
METADATA_FILE = "meta.json"
STATISTICS_FILE = "stats.json"

# Attributes of the root, both JSON: the source's metadata, and each field's kind and declared shape.
METADATA_ATTRIBUTE = "meta"
FIELDS_ATTRIBUTE = "fields"
# An attribute of each trajectory.
FRAMES_ATTRIBUTE = "frames"

CELLS = "cells"
POSITION_FIELDS = ("mesh_pos", "world_pos", "position", "pos")
TYPE_FIELDS = ("node_type", "particle_type")


def offsets_name(field: str) -> str:
    return f"{field}_offsets"


def backing_attribute(field: str) -> str:
    """The trajectory's attribute that names the array behind a virtual field."""
    return f"backing_{field}"


def first_of(names: tuple[str, ...], fields: Container[str]) -> str | None:
    return next((name for name in names if name in fields), None)
