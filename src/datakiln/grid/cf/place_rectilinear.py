"""Grids with one axis of latitudes and one of longitudes, put in ascending order with each meridian once."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.align.axes import SNAP
from datakiln.grid.sources.contents import Bounds

Degrees = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class SortedAxis:
    """One axis in ascending order, and how to bring a stored map into that order."""

    centres: tuple[float, ...]
    bounds: Bounds | None
    order: slice | NDArray[np.intp]
    """The stored positions of the centres. It is a slice wherever it can be, which makes a view."""
    repeats: tuple[tuple[int, int], ...] = ()
    """The stored position of each meridian that is left out, with that of the one that it repeats."""


def sorted_axis(role: str, name: str, centres: Degrees, bounds: Degrees | None) -> SortedAxis:
    """Sort the axis `name`, whose role is "latitude" or "longitude". `bounds` is (cells, 2), if the file has any."""
    return _sorted_axis(role, name, centres.tobytes(), None if bounds is None else bounds.tobytes())


@lru_cache(maxsize=16)
def _sorted_axis(role: str, name: str, stored_centres: bytes, stored_bounds: bytes | None) -> SortedAxis:
    """The arrays come as bytes, so that the thousands of files of one product share one result."""
    centres = np.frombuffer(stored_centres)
    _check_degrees(role, name, centres)
    order = np.argsort(centres, kind="stable")
    repeats = _repeated_meridians(centres, order) if role == "longitude" else {}
    order = order[~np.isin(order, list(repeats))]
    if (close := np.diff(centres[order]) < SNAP / 10).any():
        raise DataError(
            f"`{name}` holds the {role} {centres[order][close.argmax()]:g} twice, so it is no axis of a grid.\n"
            "Correct it, or set `points: true` to take each value as an observation at its own place."
        )
    bounds = None
    if stored_bounds is not None:
        bounds = _edges(role, centres[order], np.frombuffer(stored_bounds).reshape(-1, 2)[order])
    return SortedAxis(tuple(centres[order].tolist()), bounds, _as_slice(order), tuple(repeats.items()))


def _check_degrees(role: str, name: str, centres: Degrees) -> None:
    if not centres.size or not np.isfinite(centres).all():
        raise DataError(
            f"`{name}`, which holds the {role}s, has missing values.\n"
            "Download the file again, or name another variable in `coordinates`."
        )
    if np.abs(centres).max() > (90 + SNAP if role == "latitude" else 720):
        raise DataError(
            f"`{name}` runs from {centres.min():g} to {centres.max():g}, which are no {role}s in degrees.\n"
            "If latitude and longitude are swapped, or other variables hold them, name them in `coordinates`. For a "
            "map projection, add each cell's latitude and longitude, as with `cdo setgridtype,curvilinear IN OUT`."
        )


def _repeated_meridians(centres: Degrees, order: NDArray[np.intp]) -> dict[int, int]:
    """Return, for each position whose longitude is a whole turn past another's, the position of that other."""
    ascending = centres[order]
    beyond = np.flatnonzero(ascending >= ascending[0] + 360 - SNAP)
    turned = (ascending[beyond] - ascending[0] + SNAP) % 360 + ascending[0] - SNAP
    first = np.searchsorted(ascending, turned - SNAP)
    same = np.abs(ascending[first] - turned) <= SNAP
    repeats = dict(zip(order[beyond[same]].tolist(), order[first[same]].tolist(), strict=True))
    # A file that was closed for plotting and then relabelled has its first longitude at its end as well.
    if len(centres) > 2 and abs(centres[-1] - centres[0]) < SNAP / 10:
        repeats[len(centres) - 1] = 0
    return repeats


def _edges(role: str, centres: Degrees, bounds: Degrees) -> Bounds | None:
    """Return each cell's lower and upper edge, or None if the stated bounds do not enclose the centres."""
    if role == "longitude":
        turns = np.rint((bounds - centres[:, None]) / 360)
        bounds = np.where(np.abs(bounds - centres[:, None]) > 180, bounds - 360 * turns, bounds)
    else:
        bounds = np.clip(bounds, -90, 90)
    low, high = np.sort(bounds, axis=1).T
    enclose = (low < high) & (low <= centres + SNAP) & (centres - SNAP <= high)
    return tuple(zip(low.tolist(), high.tolist(), strict=True)) if enclose.all() else None


def _as_slice(order: NDArray[Any]) -> slice | NDArray[np.intp]:
    first, last = int(order[0]), int(order[-1])
    if (np.diff(order) == 1).all():
        return slice(first, last + 1)
    return slice(first, last - 1 if last else None, -1) if (np.diff(order) == -1).all() else order
