"""Which products make one dataset, and the grid that they are brought onto."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from datakiln.grid.describe.products import Product
from datakiln.grid.grid import Grid, Points
from datakiln.grid.plan.records import CALENDAR_OF_LENGTH
from datakiln.grid.timeline import DAY

FIRST_REAL_YEAR = 10
"""Twelve months in an earlier year, such as 0 or 1, are a climatology."""
RESOLUTIONS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10)
RESOLUTION_FOR_POINTS = 1
FEWEST_CELLS = 8
"""A grid for points is made finer until their longer side has so many cells."""


@dataclass(frozen=True)
class Extent:
    """The part of the globe that a product covers, in degrees. `east` is above `west` by up to 360."""

    south: float = -90
    north: float = 90
    west: float = -180
    east: float = 180

    @classmethod
    def of(cls, product: Product) -> Self:
        """Return the box around a grid's cells, or around all points. A series holds everywhere."""
        if isinstance(product.place, Grid):
            rows, columns = product.place.latitude, product.place.longitude.cropped()
            is_all_around = columns.upper[-1] - columns.lower[0] > 360 - columns.spacing
            ends = (-180, 180) if is_all_around else (float(columns.lower[0]), float(columns.upper[-1]))
            return cls(max(-90, float(rows.lower[0])), min(90, float(rows.upper[-1])), *ends)
        points = [named.place for named in product.files if isinstance(named.place, Points)]
        if not points:
            return cls()
        latitudes, longitudes = (
            [end for own in points for end in getattr(own, f"{role}_range")] for role in ("latitude", "longitude")
        )
        return cls(min(latitudes), max(latitudes), min(longitudes), min(max(longitudes), min(longitudes) + 360))

    def overlap(self, other: "Extent") -> "Extent | None":
        """Return the box that both cover, or None. Of two pieces, at either end of a wide box, the wider is taken."""
        south, north = max(self.south, other.south), min(self.north, other.north)
        pieces = [(max(self.west, other.west + turn), min(self.east, other.east + turn)) for turn in (-360, 0, 360)]
        pieces += [
            (one.west, one.east) for one, whole in ((other, self), (self, other)) if whole.east - whole.west >= 360
        ]
        west, east = max(pieces, key=lambda piece: piece[1] - piece[0])
        return Extent(south, north, west, east) if south <= north and west <= east else None

    def cells_of(self, grid: Grid) -> tuple[int, int]:
        """Return how many of a grid's rows and columns lie in the box."""
        return grid.cropped((self.south, self.north), (self.west, self.east)).shape


def common_extent(products: Iterable[Product]) -> Extent | None:
    """Return the box that all cover, or None if there is none."""
    common: Extent | None = Extent()
    for product in products:
        common = common and common.overlap(Extent.of(product))
    return common


def group_products(products: Sequence[Product]) -> tuple[list[list[Product]], list[Product]]:
    """Return the products of each dataset, and those that make no dataset and fit none.

    Dated grids and points lead. A series, a static map or a climatology joins the largest group that it overlaps.
    """
    products = [_with_role(product, products) for product in products]
    leading = [product for product in products if product.is_dated and product.place]
    # Such products are of no use alone, so the user must mean to combine what they named.
    meant_together = len(leading) < len(products) or any(product.is_points for product in leading)
    groups: list[list[Product]] = []
    for product in sorted(leading, key=lambda product: not product.is_points):
        if host := next((group for group in groups if _belongs(product, group, meant_together)), None):
            host.append(product)
        else:
            groups.append([product])
    left_out: list[Product] = []
    for product in (product for product in products if product not in leading):
        hosts = [group for group in groups if (product.role or product.is_dated) and overlaps(product, group)]
        max(hosts, key=len, default=left_out).append(product)
    return [sorted(group, key=products.index) for group in groups], left_out


def proposed_grid(sources: Mapping[str, Product]) -> dict[str, Any] | None:
    """Return the setting `grid`: the coarsest dated grid, cut to where all grids have data, or else plain cells there.

    None says that the only source with places is on a grid that will do.
    """
    placed = {name: product for name, product in sources.items() if product.place}
    grids = {name: product.place for name, product in placed.items() if isinstance(product.place, Grid)}
    region = common_extent([placed[name] for name in grids] or placed.values()) or Extent()
    dated = {name: grid for name, grid in grids.items() if placed[name].is_dated}
    usable = {
        name: grid for name, grid in (dated or grids).items() if grid.states_its_corners and min(region.cells_of(grid))
    }
    if not dated and not any(min(grid.spacing) >= RESOLUTION_FOR_POINTS for grid in usable.values()):
        return _plain_grid(common_extent(placed.values()) or region, [])
    if not usable:
        return _plain_grid(region, [grid for grid in grids.values() if grid.curvilinear_shape])
    # Under a dated grid, finer ones are averaged without loss. Maps that only accompany points keep their detail.
    name = (max if dated else min)(usable, key=lambda name: math.prod(usable[name].spacing))
    setting: dict[str, Any] = {"like": name}
    ends = {"latitude": (region.south, region.north), "longitude": (region.west, region.east)}
    for role, inside, size in zip(ends, region.cells_of(usable[name]), usable[name].shape, strict=True):
        if inside < size and not usable[name].curvilinear_shape:
            setting[role] = _rounded_outward(*ends[role], 0.01)
    return setting if len(placed) > 1 else None


def _with_role(product: Product, products: Sequence[Product]) -> Product:
    """Mark a product as static or as a climatology, where its files show that its records have no real dates."""
    count = sum(times.count for times in product.times)
    if product.role or product.is_points:
        return product
    if not product.is_dated:
        if count <= 1 and product.place:
            return replace(product, role="static")
        return replace(product, role="climatology") if count in CALENDAR_OF_LENGTH else product
    others = [other for other in products if other is not product and other.is_dated and other.place]
    spans_years = product.record_seconds > 366 * DAY
    if count == 1 and product.place and any(len(other.moments) > 1 for other in others):
        is_nominal = not product.record_seconds and product.times[0].precision == "second"
        return replace(product, role="static") if is_nominal or spans_years else product
    if others and count == 12 and (spans_years or max(product.months) < 12 * FIRST_REAL_YEAR):
        return replace(product, role="climatology")
    return product


def _belongs(product: Product, group: Sequence[Product], meant_together: bool) -> bool:
    """Return whether a dated product adds to a group, rather than being another dataset of the same sort."""
    if not overlaps(product, group):
        return False
    if meant_together or any(other.files[0].argument == product.files[0].argument for other in group):
        return True
    repeats_a_variable = any(next(iter(product.variables), None) in other.variables for other in group)
    return not (repeats_a_variable or any(member.is_merged_table for member in (product, *group)))


def overlaps(product: Product, group: Sequence[Product]) -> bool:
    """Return whether there is a place and a month at which all have data."""
    months = set.intersection(*(member.months for member in (product, *group) if member.is_dated))
    return bool(months) and common_extent([product, *group]) is not None


def _plain_grid(region: Extent, grids: Sequence[Grid]) -> dict[str, Any]:
    if grids:
        spacing = max(max(grid.spacing) for grid in grids)
        resolution = next((side for side in RESOLUTIONS if side >= 0.9 * spacing), RESOLUTIONS[-1])
    else:
        longer = max(region.north - region.south, region.east - region.west)
        resolution = max(
            (side for side in RESOLUTIONS if side <= min(RESOLUTION_FOR_POINTS, longer / FEWEST_CELLS)),
            default=RESOLUTIONS[0],
        )
    # A point on an edge goes north or east, so the last edges must lie beyond it.
    beyond = 0 if grids else resolution / 100
    south, north = _rounded_outward(min(region.south, 90 - resolution), min(90, region.north + beyond), resolution)
    west, east = _rounded_outward(region.west, region.east + beyond, resolution)
    setting: dict[str, Any] = {"resolution": resolution}
    if (south, north) != (-90, 90):
        setting["latitude"] = [south, north]
    if east - west < 360:
        setting["longitude"] = [west, east]
    return setting


def _rounded_outward(low: float, high: float, unit: float) -> list[float]:
    ends = (round(math.floor(low / unit + 1e-9) * unit, 6), round(math.ceil(high / unit - 1e-9) * unit, 6))
    return [int(end) if end == int(end) else end for end in ends]
