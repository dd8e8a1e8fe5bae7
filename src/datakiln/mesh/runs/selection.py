"""Tells which parts of a frame make up the mesh, and which are its boundaries."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError, did_you_mean
from datakiln.mesh.solvers.parts import MeshPart, SourceField


class FrameParts(NamedTuple):
    """The parts of one frame that are kept."""

    body: list[MeshPart]
    """Those of the highest dimension, which make up the mesh."""
    boundaries: list[MeshPart]

    @property
    def names(self) -> list[str]:
        """The names of all parts that have one, each once."""
        return list(dict.fromkeys(part.name for part in (*self.body, *self.boundaries) if part.name))

    @property
    def field_names(self) -> list[str]:
        """The names of the fields that any part of the body has."""
        return list(dict.fromkeys(name for part in self.body for name in part.fields))

    def named(self, pattern: str) -> list[MeshPart]:
        """Return the parts that a name or a pattern stands for. A wildcard passes over one that is the whole mesh."""
        regions = {part.name for part in self.body}
        return [
            part
            for part in (*self.body, *self.boundaries)
            if part.name and (part.name == pattern or (fnmatchcase(part.name, pattern) and regions != {part.name}))
        ]


def select_parts(parts: Sequence[MeshPart], regions: Sequence[str] = ()) -> FrameParts:
    """Return the body and the boundaries. With `regions`, the body is made of the parts that those name.

    Parts with the same nodes and cells, as a solver writes that keeps each field apart, become one.
    """
    if not (filled := [part for part in parts if len(part.points)]):
        raise DataError("it holds no mesh.\nWrite or copy it again, or name the run in `exclude`.")
    for pattern in regions:
        if not any(_lies_in(part, pattern) for part in filled):
            names = [name for part in filled for name in part.path if name]
            choices = did_you_mean(pattern, names) if names else "It has no named parts, so remove `regions`."
            raise DataError(f"`regions` names `{pattern}`, which the mesh lacks.\n{choices}")
    chosen = [part for part in filled if not regions or any(_lies_in(part, pattern) for pattern in regions)]
    dimension = max(part.cells.dimension for part in chosen)
    body = [part for part in chosen if part.cells.dimension == dimension]
    left_out = [part for part in filled if part.cells.dimension >= dimension and part not in body]
    # A patch that has no faces in this run or piece is still there to be named.
    boundaries = [part for part in parts if part.cells.dimension < dimension]
    if left_out:
        boundaries = [part for part in boundaries if _kinship(part, body) >= _kinship(part, left_out)]
    return FrameParts(_without_twins(body), boundaries)


def _lies_in(part: MeshPart, pattern: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in (*part.path, "/".join(part.path)))


def _kinship(part: MeshPart, others: Sequence[MeshPart]) -> int:
    """Count the blocks that hold both a part and the nearest of some others."""
    pairs = (zip(part.path, other.path, strict=False) for other in others)
    return max(len(list(takewhile(lambda names: names[0] == names[1], names))) for names in pairs)


def _without_twins(parts: Sequence[MeshPart]) -> list[MeshPart]:
    body: list[MeshPart] = []
    for part in parts:
        twin = next((index for index, other in enumerate(body) if _same_mesh(part, other)), None)
        if twin is not None:
            earlier = body[twin].fields
            twice = {
                name: _agreed(name, earlier[name], part.fields[name]) for name in earlier.keys() & part.fields.keys()
            }
            body[twin] = replace(body[twin], fields=earlier | part.fields | twice)
        elif part.repeated_in:
            raise DataError(
                f"{part.repeated_in.name} lists this time twice with different meshes, as a restarted run leaves.\n"
                "Remove the frames that were redone. If they are parts of one frame, give each a name of its own."
            )
        else:
            body.append(part)
    return body


def _same_mesh(first: MeshPart, second: MeshPart) -> bool:
    return np.array_equal(first.points, second.points) and np.array_equal(first.cells.corners, second.cells.corners)


def _agreed(name: str, first: SourceField, second: SourceField) -> SourceField:
    """Return one field for two of the same name on the same mesh. Reading it is refused if they differ."""
    return SourceField(second.place, partial(_read_if_equal, name, first, second))


def _read_if_equal(name: str, first: SourceField, second: SourceField) -> NDArray[Any]:
    if not np.array_equal(values := second.read(), first.read(), equal_nan=True):
        raise DataError(
            f"it has two different `{name}` for one time, as a restarted run leaves.\n"
            "Remove the frames that were redone."
        )
    return values
