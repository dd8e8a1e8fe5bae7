"""The names in a mesh dataset's files, and the fields that have a fixed meaning."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Literal

FieldKind = Literal["static", "dynamic", "ragged"]
"""A static field is the same in every frame. A dynamic one changes, and a ragged one changes its rows too."""
Location = Literal["nodes", "cells"]
"""What the rows of a dataset's fields are: the mesh's nodes, or its cells."""

STORED_SPLIT = "split.h5"
"""A split's file in the store. It is published as `<split>.h5`."""
METADATA_FILE = "meta.json"
STATISTICS_FILE = "stats.json"

# Attributes of the root. The first two are JSON: the source's metadata, and each field's `kind`, its declared
# `shape`, and `parameter` if it belongs to a whole run.
METADATA_ATTRIBUTE = "meta"
FIELDS_ATTRIBUTE = "fields"
CELL_TYPE_ATTRIBUTE = "cell_type"
"""The name of the cells' type, or `STORED_EDGES`. Without this attribute, the type follows from the cells."""
STORED_EDGES = "stored"
"""Says that the fields `cell_types` and `edges` describe the cells."""

# Attributes of a trajectory's group. Only a solver's run has a name, times and the shape of a grid.
FRAMES_ATTRIBUTE = "frames"
NAME_ATTRIBUTE = "name"
TIMES_ATTRIBUTE = "times"
GRID_SHAPE_ATTRIBUTE = "grid_shape"

MESH_POSITION = "mesh_pos"
WORLD_POSITION = "world_pos"
NODE_TYPE = "node_type"
PARTICLE_TYPE = "particle_type"
CELLS = "cells"
CELL_TYPES = "cell_types"
EDGES = "edges"
CORNER_POSITION = "corner_pos"
"""With `location: cells`, the nodes that `cells` refers to. `mesh_pos` then holds the centres of the cells."""

POSITION_FIELDS = (MESH_POSITION, WORLD_POSITION, "position", "pos")
"""The first of these that a dataset has gives the geometry of its cells."""
TYPE_FIELDS = (NODE_TYPE, PARTICLE_TYPE)
MESH_FIELDS = (MESH_POSITION, CELLS, CELL_TYPES, EDGES)
"""The fields that are made from a run's mesh, and not from the values on it."""


def offsets_name(field: str) -> str:
    """Return the name of the array that says at which row each frame of a ragged field starts."""
    return f"{field}_offsets"


def backing_attribute(field: str) -> str:
    """Return the name of the group attribute that names the one stored frame behind a static field."""
    return f"backing_{field}"


def first_of(names: tuple[str, ...], fields: Container[str]) -> str | None:
    """Return the first of `names` that is among `fields`, if any is."""
    return next((name for name in names if name in fields), None)


def fits_memmap(fields: Mapping[str, tuple[str, Sequence[int]]]) -> bool:
    """Say whether fields, each with its kind and declared shape, are what the `memmap` export needs."""
    kind, shape = fields.get("velocity", ("", ()))
    has_mesh = all(name in fields and fields[name][0] == "static" for name in (MESH_POSITION, NODE_TYPE, CELLS))
    return has_mesh and kind == "dynamic" and list(shape[2:]) == [2]


def can_name_a_field(name: str) -> bool:
    """Say whether HDF5 takes `name` for an array, and not for a path."""
    return name.isprintable() and "/" not in name and name not in ("", ".")


def storable_name(name: str) -> str:
    """Return the name itself if it can name a field, and otherwise one with underscores for all but its letters."""
    return name if can_name_a_field(name) else re.sub(r"\W", "_", name) or "field"
