"""The model that NetCDF and Zarr share here: named arrays with named dimensions and attributes."""

import itertools
import math
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError

Region = Mapping[str, slice]
"""A slice along each of some dimensions, by their names. The other dimensions are taken whole."""


@dataclass(frozen=True, eq=False)
class NamedArray:
    """One array of a file, which is not read until it is asked for."""

    name: str
    """Its name within its group, unless an earlier array has taken that. Then it is its path from the root."""
    group: str
    """The path of the group that holds it, which is "/" for the root."""
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """A type of number, or `str` for text."""
    attributes: Mapping[str, Any]
    read_slices: Callable[[tuple[slice, ...]], NDArray[Any]]
    """Returns the stored values, neither masked nor unpacked, given a slice for each dimension."""
    chunk_shape: Callable[[], tuple[int, ...] | None] = lambda: None
    """Returns the shape of the pieces that can only be decoded whole, or None if any part can be read alone."""
    default_fill: float | None = None
    """What the format leaves where nothing was written, unless `_FillValue` names another value."""
    is_remote: bool = False
    """Whether each chunk is a request to a server, so that many are best read at once, and none in vain."""

    @cached_property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dimensions, self.shape, strict=True))

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "U"

    @property
    def base_name(self) -> str:
        return without_group(self.name)

    @property
    def chunks(self) -> dict[str, int]:
        """The length of a chunk along each dimension, which is 1 where any part can be read alone."""
        return dict(zip(self.dimensions, self.chunk_shape() or itertools.repeat(1), strict=False))

    def positions(self, by_level: Mapping[str, int]) -> dict[str, int]:
        """Return a position along each dimension: the one given for its name without a group, or 0."""
        return {name: by_level.get(without_group(name), 0) for name in self.dimensions}

    def text(self, attribute: str) -> str:
        """Return an attribute as text, which is empty if the attribute is absent."""
        return str(self.attributes.get(attribute, "")).strip()

    def read(self, region: Region | None = None) -> NDArray[Any]:
        """Return the stored values in a region, with all of the array's dimensions."""
        return self.read_slices(tuple((region or {}).get(name, slice(None)) for name in self.dimensions))


@dataclass(frozen=True)
class ArrayCollection:
    """All arrays of a file, by name and in the file's order, and the attributes of the file itself."""

    arrays: dict[str, NamedArray]
    attribute: Callable[[str], str] = lambda name: ""
    """Returns one of the file's own attributes as text, which is empty if the attribute is absent."""

    def referred_to(self, reference: str, by: NamedArray) -> NamedArray | None:
        """Return the array that an attribute names: the one at that path, or in the nearest group above (CF 2.7)."""
        group = by.group
        while reference:
            found = self._by_path.get(posixpath.normpath(posixpath.join(group, reference)))
            if found or group == "/":
                return found or self.arrays.get(reference)
            group = posixpath.dirname(group)
        return None

    @cached_property
    def _by_path(self) -> dict[str, NamedArray]:
        return {posixpath.join(array.group, array.base_name): array for array in self.arrays.values()}


def without_group(name: str) -> str:
    """Return the name of an array or a dimension without the path of the group that holds it."""
    return name.rpartition("/")[2]


def arranged(values: NDArray[Any], dimensions: tuple[str, ...], order: tuple[str, ...]) -> NDArray[Any]:
    """Return a view of `values` with one axis for each dimension of `order`.

    A dimension that `values` lacks has length 1. Along one that `order` lacks, the first position is taken.
    """
    if dimensions == order:
        return values
    kept = [name for name in dimensions if name in order]
    values = values[(*(slice(None) if name in order else 0 for name in dimensions), ...)]
    values = values.transpose([kept.index(name) for name in order if name in kept])
    return values[(*(slice(None) if name in kept else None for name in order), ...)]


def regions_of(sizes: Mapping[str, int], most_values: int) -> Iterator[dict[str, slice]]:
    """Yield regions of at most so many values, which together cover dimensions of these sizes once."""
    shape, pieces = list(sizes.values()), []
    for axis, size in enumerate(shape):
        length = max(1, most_values // max(1, math.prod(shape[axis + 1 :])))
        pieces.append([slice(start, min(start + length, size)) for start in range(0, size, length)])
    return (dict(zip(sizes, slices, strict=True)) for slices in itertools.product(*pieces))


@contextmanager
def decoding(format_name: str, *errors: type[Exception], more_advice: str = "") -> Iterator[None]:
    """Turn a library's `errors` into a `DataError`. Faults of the system, such as a lack of permission, pass."""
    try:
        yield
    except errors as error:
        if isinstance(error, DataError) or (getattr(error, "errno", None) or 0) > 0:
            raise
        reason = str(getattr(error, "strerror", None) or error).partition("\n")[0]
        raise DataError(
            f"it is cut short, damaged or not {format_name} ({reason:.100}).\nDownload or copy it again.{more_advice}"
        ) from None
