"""From maps on one grid to maps on another. A map is (latitude, longitude), with NaN for what is missing.

Between rectilinear grids every method is separable: one set of weights for latitude, and one for longitude.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import RegridMethod
from datakiln.grid.grid import SAME_CENTRE, SNAP, Floats, Grid, GridAxis, Positions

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


class Regridder:
    """Brings the maps of one source onto the dataset's grid."""

    def __init__(self, weights: Weights, method: RegridMethod, min_cell_coverage: float = 0) -> None:
        """Cells of which less than `min_cell_coverage` is observed come out missing."""
        self._weights, self.method, self._min_cell_coverage = weights, method, min_cell_coverage
        # Most maps lack the same cells as the one before them, such as the land, so these sums are kept.
        self._observed = np.empty((0, 0), bool)
        self._observed_weights: dict[MapFunction, Map] = {}

    def amounts(self, values: Map) -> Map:
        """Return a map of plain numbers on the target grid."""
        if self.method == "nearest" and not self._min_cell_coverage:
            return self._weights.nearest(values)
        observed = ~np.isnan(values)
        if self.method == "conservative":
            return self._where_covered(self._mean(values, observed, self._weights.area_share), observed)
        result = self._weights.nearest(values)
        if self.method == "bilinear":
            result = np.where(np.isnan(result), np.nan, self._mean(values, observed, self._weights.interpolate))
        return self._where_covered(result, observed)

    def classes(self, shares: Iterable[tuple[float, Map]], observed: NDArray[np.bool_]) -> Map:
        """Return the class that covers most of each target cell, from each class and its share of each source cell."""
        if self.method == "conservative":
            result = commonest((name, self._weights.area_share(share)) for name, share in shares)
        else:
            result = self._weights.nearest(commonest(shares))
        return self._where_covered(result, observed)

    def _mean(self, values: Map, observed: NDArray[np.bool_], weighted_sum: MapFunction) -> Map:
        """Return the weighted mean of the observed cells."""
        total, weight = weighted_sum(np.where(observed, values, 0)), self._weight_of(observed, weighted_sum)
        means: Map = np.divide(total, weight, out=np.full(total.shape, np.nan), where=weight > 0)
        return means

    def _weight_of(self, observed: NDArray[np.bool_], weighted_sum: MapFunction) -> Map:
        if not np.array_equal(observed, self._observed):
            self._observed, self._observed_weights = observed, {}
        if weighted_sum not in self._observed_weights:
            self._observed_weights[weighted_sum] = weighted_sum(observed.astype(np.float32))
        return self._observed_weights[weighted_sum]

    def _where_covered(self, result: Map, observed: NDArray[np.bool_]) -> Map:
        if not self._min_cell_coverage:
            return result
        coverage = self._weight_of(observed, self._weights.area_share)
        return np.where(coverage >= self._min_cell_coverage - COVERAGE_TOLERANCE, result, np.nan)


def commonest(shares: Iterable[tuple[float, Map]]) -> Map:
    """Return the class with the largest share of each cell; the first in a tie, and NaN where none has any."""
    result: Any = np.nan
    largest: Any = 0.0
    for name, share in shares:
        is_larger = share > largest * (1 + COVERAGE_TOLERANCE)
        result, largest = np.where(is_larger, name, result), np.where(is_larger, share, largest)
    return np.asarray(result)


def default_method(source: Grid, target: Grid) -> RegridMethod:
    """Average a source that is at least as fine as the target in latitude and in longitude; interpolate any other."""
    pairs = (
        [(source.cell_side, target.cell_side)]
        if target.projection
        else zip(source.spacing, target.spacing, strict=True)
    )
    return "conservative" if all(own <= other * (1 + SAME_CENTRE / 10) for own, other in pairs) else "bilinear"


def copying_weights(source: Grid, target: Grid) -> Weights:
    """Return the weights between grids that have the same cells, which every method just copies."""
    if source.has_order_of(target):
        return Weights(np.asarray, np.asarray, np.asarray)
    rows, columns = source.positions_of(target)
    return Weights(*[partial(copied, rows=rows, columns=columns)] * 3)


def rectilinear_weights(source: Grid, target: Grid) -> Weights:
    """Return the weights that bring maps from one rectilinear grid onto another."""
    latitudes, longitudes = (source.latitude, target.latitude), (source.longitude, target.longitude)
    rows, columns = _Bracket.of(*latitudes), _Bracket.of(*longitudes)
    return Weights(
        area_share=partial(_separable, _overlaps(*latitudes), _overlaps(*longitudes)),
        interpolate=partial(_separable, rows.weights, columns.weights),
        nearest=partial(copied, rows=rows.nearest, columns=columns.nearest),
    )


def share_any_area(source: Grid, target: Grid) -> bool:
    """Whether some cell of one grid overlaps a cell of the other."""
    pairs = ((source.latitude, target.latitude), (source.longitude, target.longitude))
    return all(_overlaps(*pair).weights.any() for pair in pairs)


def copied(values: NDArray[Any], rows: Positions, columns: Positions, absent: Any = np.nan) -> Any:
    """Return a new map of those rows and columns, which holds `absent` where either is -1."""
    result = values.take(rows, axis=0).take(columns, axis=1)
    if (rows < 0).any() or (columns < 0).any():
        result[rows < 0] = result[:, columns < 0] = absent
    return result


@dataclass(frozen=True)
class _AxisWeights:
    """A banded matrix. Both arrays are (band, target cell), and a target with fewer sources has weights of 0."""

    positions: Positions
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


def _overlaps(source: GridAxis, target: GridAxis) -> _AxisWeights:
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
    nearest: Positions
    """The nearer of the two, which is the northern or eastern one in a tie; -1 beyond the source's edges."""

    @classmethod
    def of(cls, source: GridAxis, target: GridAxis) -> "_Bracket":
        axis, positions = source.unrolled(float(target.centres.mean()))
        centres = target.centres
        above = np.searchsorted(axis.centres, centres, "right")
        pair = np.stack([above - 1, above]).clip(0, len(axis) - 1)
        distance = axis.centres[pair[1]] - axis.centres[pair[0]]
        along = np.divide(centres - axis.centres[pair[0]], distance, out=np.zeros(len(centres)), where=distance > 0)
        holds = (axis.lower[pair] - source.snap <= centres) & (centres <= axis.upper[pair] + source.snap)
        # Cells that do not touch, such as the two ends of a region, are not interpolated between.
        apart = axis.lower[pair[1]] - axis.upper[pair[0]] > source.spacing / 2
        along = np.where(apart, holds[1], along)
        nearest = np.where(along.round(9) >= 0.5, pair[1], pair[0])
        weights = _AxisWeights(positions[pair], np.stack([1 - along, along]))
        return cls(weights, np.where(holds.any(axis=0), positions[nearest], -1))
