"""Guessing the grid that a dataset's sources are brought onto, and the channel that tells sea from land."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.align.axes import Axis
from datakiln.grid.describe.guess.products import Product
from datakiln.grid.describe.guess.regions import Region, common_region, spacing_of_places
from datakiln.grid.sources.contents import CurvilinearGrid, RectilinearGrid, Variable
from datakiln.grid.sources.source_file import Layer, ReadOptions, open_source

RESOLUTIONS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10)
RESOLUTION_FOR_POINTS = 1
FEWEST_CELLS = 8
"""A grid for points is made finer until their longer side has so many cells."""
LAND_SHARES = (0.02, 0.95)
"""A map that lacks a share of its cells between these is taken to lack the land."""

_SEA_NAMES = re.compile(r"sst|sss|^tos|^sos|sal|sea|thetao", re.IGNORECASE)


@dataclass(frozen=True)
class GridGuess:
    setting: dict[str, object] | None
    """The value of `grid`; None if the sources share one."""
    shape: tuple[int, int]
    """Its latitudes and longitudes."""
    is_full_circle: bool


def guess_grid(sources: Mapping[str, Product]) -> GridGuess:
    """Return the coarsest dated grid, cut to where all grids have data, or else a plain grid over that region."""
    placed = {name: each for name, each in sources.items() if each.places}
    grids = [each for each in placed.values() if not each.is_points]
    region = common_region(each.region for each in grids or placed.values())
    assert region is not None
    rectilinear = {name: each.places for name, each in placed.items() if isinstance(each.places, RectilinearGrid)}
    dated = {name: grid for name, grid in rectilinear.items() if sources[name].is_dated}
    only_points_are_dated = not any(each.is_dated for each in grids)
    candidates = dated or (rectilinear if only_points_are_dated else {})
    usable = {name: grid for name, grid in candidates.items() if min(region.cells_inside(grid)) > 0}
    if not usable:
        if only_points_are_dated:
            region = common_region(each.region for each in placed.values()) or region
        return _plain_grid(region, [each.places for each in grids if isinstance(each.places, CurvilinearGrid)])
    # Under a dated grid, finer ones are averaged without loss. Maps that only accompany points keep their detail.
    choose = max if dated else min
    name = choose(usable, key=lambda each: math.prod(spacing_of_places(usable[each])))
    if not dated and min(spacing_of_places(usable[name])) < RESOLUTION_FOR_POINTS:
        return _plain_grid(common_region(each.region for each in placed.values()) or region, [])
    return _grid_like(name, usable[name], region, is_alone=len(placed) == 1)


def guess_mask(sources: Mapping[str, Product], channels: Mapping[str, tuple[str, Variable]], target: str) -> str | None:
    """Return a channel that lacks the land, judging by one map of each source, if the target lies at sea.

    `channels` gives each channel's source and variable.
    """
    labels = sources[channels[target][0]]
    if not labels.is_points:
        variable = channels[target][1]
        is_aloft = any("lev" in name and len(values) > 1 for name, values in variable.levels.items())
        return None if is_aloft or _sea_of(labels, variable) is None else target
    first_of_each = {source: channel for channel, (source, _) in reversed(list(channels.items()))}
    candidates = [channel for channel in channels if channel in first_of_each.values()]
    for channel in sorted(candidates, key=lambda each: not _SEA_NAMES.search(each)):
        product, variable = sources[channels[channel][0]], channels[channel][1]
        if product.places is None or product.is_points or (sea := _sea_of(product, variable)) is None:
            continue
        if not isinstance(product.places, RectilinearGrid) or _share_at_sea(labels, product.places, sea) > 0.5:
            return channel
    return None


def _grid_like(name: str, grid: RectilinearGrid, region: Region, is_alone: bool) -> GridGuess:
    setting: dict[str, object] = {"like": name}
    shape = region.cells_inside(grid)
    if is_alone:
        return GridGuess(None, (len(grid.latitude), len(grid.longitude)), region.is_full_circle)
    if shape[0] < len(grid.latitude):
        setting["latitude"] = _rounded_outward(region.south, region.north, 0.01)
    if shape[1] < len(grid.longitude):
        setting["longitude"] = _rounded_outward(region.west, region.east, 0.01)
    return GridGuess(setting, shape, region.is_full_circle)


def _plain_grid(region: Region, grids: list[CurvilinearGrid]) -> GridGuess:
    if grids:
        spacing = max(max(each.spacing) for each in grids)
        resolution = next((each for each in RESOLUTIONS if each >= 0.9 * spacing), RESOLUTIONS[-1])
    else:
        side = max(region.north - region.south, region.east - region.west)
        fine_enough = [each for each in RESOLUTIONS if each <= min(RESOLUTION_FOR_POINTS, side / FEWEST_CELLS)]
        resolution = fine_enough[-1] if fine_enough else RESOLUTIONS[0]
    # A point on an edge goes north or east, so the last edges must lie beyond it.
    beyond = 0 if grids else resolution / 100
    south, north = _rounded_outward(min(region.south, 90 - resolution), min(90, region.north + beyond), resolution)
    west, east = _rounded_outward(region.west, region.east + beyond, resolution)
    setting: dict[str, object] = {"resolution": resolution}
    if (south, north) != (-90, 90):
        setting["latitude"] = [south, north]
    if east - west < 360:
        setting["longitude"] = [west, east]
    shape = round((north - south) / resolution), round(min(east - west, 360) / resolution)
    return GridGuess(setting, shape, east - west >= 360)


def _rounded_outward(low: float, high: float, unit: float) -> list[float]:
    ends = (round(math.floor(low / unit + 1e-9) * unit, 6), round(math.ceil(high / unit - 1e-9) * unit, 6))
    return [int(end) if end == int(end) else end for end in ends]


def _sea_of(product: Product, variable: Variable) -> NDArray[np.bool_] | None:
    """Return where a variable's first map has values, if it seems to lack the land and little else."""
    file = next(file for file in product.files if variable.name in (each.name for each in file.variables))
    layer = Layer(variable.name, tuple((dimension, 0) for dimension in variable.levels))
    with open_source(file.path, ReadOptions()) as opened:
        opened.expect({layer: range(1)})
        observed = np.array(opened.read(layer, 0).observed)
    is_on_own_grid = file.places == product.places
    return observed if is_on_own_grid and LAND_SHARES[0] < 1 - observed.mean() < LAND_SHARES[1] else None


def _share_at_sea(points: Product, grid: RectilinearGrid, sea: NDArray[np.bool_]) -> float:
    """Return the share of the first points within a grid's region that lie in the cells that `sea` marks."""
    with open_source(points.files[0].path, ReadOptions(points=True)) as opened:
        batch = next(each for each in opened.point_batches([]) if len(each.latitude))
    region = Region.of(grid)
    inside = (region.south <= batch.latitude) & (batch.latitude <= region.north)
    inside &= (batch.longitude - region.west) % 360 <= region.east - region.west
    rows = Axis(np.array(grid.latitude)).positions(batch.latitude[inside])
    columns = Axis(np.array(grid.longitude), wraps=True).positions(batch.longitude[inside])
    return float(sea[rows, columns].mean()) if inside.any() else 1
