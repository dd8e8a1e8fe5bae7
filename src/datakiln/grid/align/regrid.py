"""From maps on one grid to maps on another. A map is (latitude, longitude), with NaN for what is missing.

Between rectilinear grids every method is separable: one set of weights for latitude, and one for longitude.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.align.axes import SNAP
from datakiln.grid.align.cells import SAME_CENTRE, CellAxis, Cells, Floats
from datakiln.grid.format import RegridMethod

Map = NDArray[np.floating[Any]]
MapFunction = Callable[[Map], Map]

# Rounding must not put a cell that is exactly half observed below a `min_cell_coverage` of 0.5.
COVERAGE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Weights:
    """What each method needs to know of a pair of grids. The first two are linear, and take maps without NaN."""

    area_share: MapFunction
    """Adds up the source's cells, each times the share of the target cell's area that it covers."""
    interpolate: MapFunction
    """Adds up the four source cells around the target's centre, each times its bilinear weight."""
    nearest: MapFunction
    """Takes the source cell that is nearest to the target's centre, or NaN beyond the source's edges."""


def regridded(values: Map, weights: Weights, method: RegridMethod, min_cell_coverage: float = 0) -> Map:
    """Return the map on the target grid. Cells of which less than `min_cell_coverage` is observed are missing."""
    observed = ~np.isnan(values)
    if method == "conservative":
        result, coverage = _mean_of_observed(values, observed, weights.area_share)
    else:
        result = weights.nearest(values)
        if method == "bilinear":
            result = np.where(np.isnan(result), np.nan, _mean_of_observed(values, observed, weights.interpolate)[0])
        if not min_cell_coverage:
            return result
        coverage = weights.area_share(observed.astype(np.float32))
    return np.where(coverage >= min_cell_coverage - COVERAGE_TOLERANCE, result, np.nan)


def default_method(source_spacing: tuple[float, float], target: Cells) -> RegridMethod:
    """Average a source that is at least as fine as the target in latitude and in longitude; interpolate any other."""
    pairs = zip(source_spacing, (target.latitude.spacing, target.longitude.spacing), strict=True)
    return "conservative" if all(own <= other * (1 + SAME_CENTRE / 10) for own, other in pairs) else "bilinear"


def rectilinear_weights(source: Cells, target: Cells) -> Weights:
    """Return the weights that bring maps from one rectilinear grid onto another."""
    latitudes, longitudes = (source.latitude, target.latitude), (source.longitude, target.longitude)
    rows, columns = _Bracket.of(*latitudes), _Bracket.of(*longitudes)
    return Weights(
        area_share=partial(_separable, _overlaps(*latitudes), _overlaps(*longitudes)),
        interpolate=partial(_separable, rows.weights, columns.weights),
        nearest=partial(copied, rows=rows.nearest, columns=columns.nearest),
    )


def share_any_area(source: Cells, target: Cells) -> bool:
    """Whether some cell of one grid overlaps a cell of the other."""
    pairs = ((source.latitude, target.latitude), (source.longitude, target.longitude))
    return all(_overlaps(*pair).weights.any() for pair in pairs)


def positions_on(source: Cells, target: Cells) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the source's row for each of the target's latitudes, and its column for each longitude; -1 for none."""
    return (
        source.latitude.positions_of(target.latitude.centres),
        source.longitude.positions_of(target.longitude.centres),
    )


def copied(values: NDArray[Any], rows: NDArray[np.intp], columns: NDArray[np.intp], absent: Any = np.nan) -> Any:
    """Return a new map of those rows and columns, which holds `absent` where either is -1."""
    result = values.take(rows, axis=0).take(columns, axis=1)
    if (rows < 0).any() or (columns < 0).any():
        result[rows < 0] = result[:, columns < 0] = absent
    return result


def _mean_of_observed(values: Map, observed: NDArray[np.bool_], weighted_sum: MapFunction) -> tuple[Map, Map]:
    """Return the weighted mean of the observed cells, and the sum of their weights."""
    total, weight = weighted_sum(np.where(observed, values, 0)), weighted_sum(observed.astype(np.float32))
    return np.divide(total, weight, out=np.full(total.shape, np.nan), where=weight > 0), weight


@dataclass(frozen=True)
class _AxisWeights:
    """A banded matrix. Both arrays are (band, target cell), and a target with fewer sources has weights of 0."""

    positions: NDArray[np.intp]
    weights: Floats


def _separable(latitude: _AxisWeights, longitude: _AxisWeights, values: Map) -> Map:
    # This is one pass over the map. A matrix product would cost more, and its rounding depends on the threads.
    rows = np.zeros((latitude.weights.shape[1], values.shape[1]))
    for positions, weights in zip(latitude.positions, latitude.weights, strict=True):
        rows += values.take(positions, axis=0) * weights[:, None]
    result = np.zeros((len(rows), longitude.weights.shape[1]))
    for positions, weights in zip(longitude.positions, longitude.weights, strict=True):
        result += rows.take(positions, axis=1) * weights
    return result


def _overlaps(source: CellAxis, target: CellAxis) -> _AxisWeights:
    """Return the share of each target cell that each source cell covers. Latitudes count by the area between them."""
    axis, positions = source.unrolled(float(target.centres.mean()))
    first = np.searchsorted(np.maximum.accumulate(axis.upper), target.lower, "right")
    stop = np.searchsorted(np.minimum.accumulate(axis.lower[::-1])[::-1], target.upper)
    band = first + np.arange(max(1, (stop - first).max()))[:, None]
    in_band, band = band < stop, band.clip(max=len(axis) - 1)
    lower, upper = np.maximum(axis.lower[band], target.lower), np.minimum(axis.upper[band], target.upper)
    # Edges that differ by float32's rounding are one edge. A sliver between them would spread the sea over land.
    sliver = min(SNAP, SAME_CENTRE * min(source.spacing, target.spacing))

    def extent(low: Floats, high: Floats) -> Floats:
        return high - low if source.is_longitude else np.sin(np.radians(high)) - np.sin(np.radians(low))

    shares = extent(lower, upper) / extent(target.lower, target.upper).clip(min=np.finfo(float).tiny)
    return _AxisWeights(positions[band], np.where(in_band & (upper - lower > sliver), shares, 0))


@dataclass(frozen=True)
class _Bracket:
    """The two source cells on either side of each target centre."""

    weights: _AxisWeights
    nearest: NDArray[np.intp]
    """The nearer of the two, which is the northern or eastern one in a tie; -1 beyond the source's edges."""

    @classmethod
    def of(cls, source: CellAxis, target: CellAxis) -> "_Bracket":
        axis, positions = source.unrolled(float(target.centres.mean()))
        centres = target.centres
        above = np.searchsorted(axis.centres, centres, "right")
        pair = np.stack([above - 1, above]).clip(0, len(axis) - 1)
        distance = axis.centres[pair[1]] - axis.centres[pair[0]]
        along = np.divide(centres - axis.centres[pair[0]], distance, out=np.zeros(len(centres)), where=distance > 0)
        holds = (axis.lower[pair] - SNAP <= centres) & (centres <= axis.upper[pair] + SNAP)
        # Cells that do not touch, such as the two ends of a region, are not interpolated between.
        apart = axis.lower[pair[1]] - axis.upper[pair[0]] > source.spacing / 2
        along = np.where(apart, holds[1], along)
        nearest = np.where(along.round(9) >= 0.5, pair[1], pair[0])
        weights = _AxisWeights(positions[pair], np.stack([1 - along, along]))
        return cls(weights, np.where(holds.any(axis=0), positions[nearest], -1))
