"""The grid that a source's maps are combined on, and the dataset's grid, which all sources are brought onto."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from datakiln.core.errors import DataError, did_you_mean, prefixed, warn
from datakiln.grid.align.regrid import share_any_area
from datakiln.grid.cf.geometry import grid_on
from datakiln.grid.format import check_map_size, check_size
from datakiln.grid.grid import SNAP, Floats, Grid, GridAxis, Points, completed, is_multiple
from datakiln.grid.plan.catalog import Catalog
from datakiln.grid.plan.variables import SourceVariable
from datakiln.grid.projection import Projection, crs_text
from datakiln.grid.source_settings import GridChoice

ROUND_RESOLUTIONS = (0.01, 0.02, 0.05, 0.1, 0.125, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60)


def check_places(catalog: Catalog, variable: SourceVariable) -> None:
    """Raise unless a variable is at scattered points just if its source is."""
    for field, file in variable.distinct_fields.items():
        if isinstance(field.place, Points) and not catalog.settings.points:
            raise DataError(
                f"{catalog.path(file)} holds `{variable.name}` at scattered points, not on a grid.\n"
                f"{catalog.advice('points: true')} If no other source is on a grid, give the dataset one, such as "
                "`grid: {resolution: 1}`."
            )
        if catalog.settings.points and not isinstance(field.place, Points):
            raise DataError(
                f"{catalog.path(file)} does not hold `{variable.name}` at scattered points.\n"
                "Remove `points`. If it has "
                "latitudes and longitudes that were not found, name them with `coordinates: "
                "{latitude: ..., longitude: ...}`."
            )


def common_grid(catalog: Catalog, variables: Iterable[SourceVariable], *, as_found: bool) -> Grid | None:
    """Return the one grid of these variables, or None for series. Tables may each lack some rows or columns of it.

    Under `sources` its longitudes are the first file's. Under `source`, they are those that a table of the same cells
    would get: 0 to 360 if conventions are mixed, and completed between their ends unless `as_found`.
    """
    files: dict[Grid, int] = {}
    for field, file in (pair for variable in variables for pair in variable.distinct_fields.items()):
        if isinstance(field.place, Grid):
            files[field.place] = min(file, files.get(field.place, file))
    if not files:
        return None
    grids = sorted(files, key=files.__getitem__)
    largest = max(grids, key=lambda grid: grid.size)
    for grid in grids:
        may_be_partial = catalog.files[files[grid]].contents.format.is_table
        if not (grid.has_cells_of(largest) or (may_be_partial and is_on_lattice(grid, largest))):
            raise DataError(
                f"the files are on different grids: {catalog.path(files[largest])} has {largest}; "
                f"{catalog.path(files[grid])} has {grid}.\nMake them separate `sources`, and set `grid`."
            )
    with prefixed(catalog):
        check_map_size(*largest.shape)
        is_first = not catalog.settings.keeps_table_axes and all(grid.has_cells_of(grids[0]) for grid in grids)
        return grids[0] if is_first or largest.curvilinear_shape else _union(grids, as_found)


def dataset_grid(choice: GridChoice | None, sources: Mapping[Catalog, Sequence[Grid]], saved: Grid | None) -> Grid:
    """Return the grid that `choice` describes, or else a saved normalizer's, or else the one that all sources share."""
    if choice and choice.crs and choice.resolution and choice.y and choice.x:
        return _projected(choice.crs, choice.resolution, choice.y, choice.x)
    if choice and choice.resolution:
        return _regular(choice.resolution, choice.latitude or (-90, 90), choice.longitude or (-180, 180))
    if choice:
        return _cropped(_grid_of(str(choice.like), sources), choice)
    gridded = [(catalog, grid) for catalog, grids in sources.items() for grid in grids]
    if not gridded:
        raise _no_grid(next(iter(sources)))
    catalog, first = gridded[0]
    is_shared = first.states_its_corners and all(grid.has_cells_of(first) for _, grid in gridded)
    if is_shared and catalog.settings.keeps_table_axes and not (first.projection and saved):
        _warn_of_a_cut_region(first, catalog)
        return first
    if saved:
        return saved
    if is_shared:
        return first.cropped()
    raise _needs_a_choice(gridded)


def check_overlap(catalog: Catalog, grid: Grid, target: Grid) -> None:
    """Warn of maps that reach no cell of the dataset's grid, since the fit can only say that they have no value."""
    if not grid.curvilinear_shape and grid != target and not share_any_area(grid, target):
        catalog.warn(
            f"{catalog.file_name(0)} lies outside the dataset's grid: it has {grid}, and the dataset has "
            f"{target}. Correct `grid`, or leave the source out."
        )


def is_on_lattice(grid: Grid, largest: Grid) -> bool:
    """Return whether a table's cells are among those of the largest grid, or of that grid continued past its edges."""
    if largest.curvilinear_shape:
        return False
    pairs = ((grid.latitude, largest.latitude), (grid.longitude, largest.longitude))
    return all(
        len(whole) < 2
        or (whole.positions_of(own.centres) >= 0).all()
        or is_multiple(own.centres - whole.centres[0], whole.spacing).all()
        for own, whole in pairs
    )


def _union(grids: Sequence[Grid], as_found: bool) -> Grid:
    latitudes = np.concatenate([grid.latitude.centres for grid in grids])
    longitudes = np.concatenate([grid.longitude.centres for grid in grids])
    in_both_conventions = longitudes.min() < -SNAP and ((longitudes > 180 + SNAP) & (longitudes <= 360)).any()
    if not as_found and (in_both_conventions or (len(grids) > 1 and np.ptp(longitudes) > 360 - SNAP)):
        longitudes = longitudes - 360 * np.floor((longitudes + SNAP) / 360)
    snap = min(grid.snap for grid in grids)
    axes = {"latitude": _distinct(latitudes, snap), "longitude": _distinct(longitudes, snap)}
    union = Grid.of(*(centres if as_found else completed(role, centres) for role, centres in axes.items()))
    # Only the file's own description has the bounds of its cells.
    return next((grid for grid in grids if grid.has_order_of(union)), union)


def _distinct(coordinates: Floats, snap: float) -> Floats:
    """Return the ascending coordinates, with the first that came for any that are within `snap` of each other."""
    order = np.argsort(coordinates, kind="stable")
    starts = np.flatnonzero(np.diff(coordinates[order], prepend=-np.inf) > snap)
    return coordinates[np.minimum.reduceat(order, starts)]


def _regular(resolution: float, latitude: tuple[float, float], longitude: tuple[float, float]) -> Grid:
    rows, columns = _edges(resolution, {"latitude": latitude, "longitude": longitude})
    return Grid(GridAxis.between(rows, is_longitude=False), GridAxis.between(columns, is_longitude=True))


def _projected(name: str, resolution: float, y: Sequence[float], x: Sequence[float]) -> Grid:
    try:
        crs = crs_text(name)
    except ValueError as error:
        raise DataError(
            f"`grid.crs` is no projection that PROJ knows ({error!s:.120}).\nWrite it as in `EPSG:3413`."
        ) from None
    if crs is None:
        raise DataError(
            "`grid.crs` is no projection.\nRemove it, and give `latitude` and `longitude` in place of `y` and `x`."
        )
    edges = _edges(resolution, {"y": sorted(y), "x": sorted(x)})
    projection = Projection.along(crs, *((own[1:] + own[:-1]) / 2 for own in edges))
    if not (grid := projection and grid_on(projection)):
        raise DataError(
            "`grid` has a single row or column, or reaches off the Earth.\nCorrect `x`, `y` and `resolution`."
        )
    return grid


def _edges(resolution: float, ranges: Mapping[str, Sequence[float]]) -> list[Floats]:
    """Return the edges of the cells along each axis, whose range they must fill."""
    counts = []
    for name, (low, high) in ranges.items():
        count = min((high - low) / resolution, 1e12)
        if abs(count - round(count)) > 0.01 or count < 0.5:
            nearest, cells = low + max(1, int(count)) * resolution, f"{resolution:g}" + " degrees" * (name not in "yx")
            raise DataError(
                f"`grid`: cells of {cells} do not fill the {name}s from {low:.10g} to {high:.10g}.\n"
                f"Choose a resolution that divides {high - low:.10g}, or give it `{name}: "
                f"[{low:.10g}, {nearest:.10g}]`."
            )
        counts.append(round(count))
    with prefixed("`grid`"):
        check_size(counts[0], counts[1], 1, 1)
        check_map_size(*counts)
    return [np.linspace(low, high, count + 1) for (low, high), count in zip(ranges.values(), counts, strict=True)]


def _cropped(whole: Grid, choice: GridChoice) -> Grid:
    """Return the cells of a source's grid that lie in the chosen region, which must leave them in one piece."""
    if (choice.latitude or choice.longitude) if whole.projection else (choice.x or choice.y):
        keys = "`x` and `y`" if whole.projection else "`latitude` and `longitude`"
        raise DataError(f"`grid.like` names `{choice.like}`, which has {whole}.\nChoose its region with {keys}.")
    if whole.projection and (projection := whole.projection.cropped(choice.y, choice.x)):
        return whole if projection == whole.projection else Grid.projected(projection)
    grid = whole.cropped(choice.latitude, choice.longitude)
    if whole.projection or not all(grid.shape):
        raise DataError(
            f"no cell of `{choice.like}` lies in the region that `grid` gives: it has {whole}.\n"
            "Correct the ranges of `grid`."
        )
    longitude = grid.longitude
    has_a_gap = (longitude.lower[1:] - longitude.upper[:-1] > 2 * whole.longitude.spacing).any()
    if has_a_gap and (np.diff(whole.longitude.cropped().positions_of(longitude.centres)) < 0).any():
        region = whole.longitude.cropped()
        raise DataError(
            f"`grid.longitude` cuts the region of `{choice.like}` in two, so cells that are far apart would be "
            f"neighbours.\nRemove it, or choose a range within [{region.lower.min():g}, {region.upper.max():g}]."
        )
    return grid


def _grid_of(name: str, sources: Mapping[Catalog, Sequence[Grid]]) -> Grid:
    by_name = {catalog.name: (catalog, grids) for catalog, grids in sources.items()}
    if name not in by_name:
        raise DataError(f"`grid.like` names `{name}`, which is no source. {did_you_mean(name, by_name)}")
    catalog, grids = by_name[name]
    if not grids or not grids[0].states_its_corners:
        raise DataError(
            f"`grid.like` names `{name}`, but {catalog} has neither axes of latitude and longitude nor a projection.\n"
            "Name another source, or give a `resolution`."
        )
    return grids[0]


def _warn_of_a_cut_region(grid: Grid, catalog: Catalog) -> None:
    """Warn of a region that the axis cuts in two, which `source` keeps as it is."""
    for own in {field.place for field in catalog.files[0].contents.fields}:
        if isinstance(own, Grid) and not own.curvilinear_shape and len(own.longitude) > 2:
            region = own.longitude.cropped()
            (west, east), positions = region.extent, grid.longitude.positions_of(region.centres)
            if east - west < 360 - 2 * region.spacing and (positions >= 0).all() and (np.diff(positions) < 0).any():
                warn(
                    f"the region from {west:g} to {east:g} degrees east lies at both ends of its axis, with nothing "
                    f"between. To keep it in one piece, set `grid: {{like: source, longitude: [{west:g}, {east:g}]}}`."
                )


def _no_grid(catalog: Catalog) -> DataError:
    if catalog.settings.points:
        return DataError("no source is on a grid.\nGive the dataset one, such as `grid: {resolution: 1}`.")
    return DataError(
        f"{catalog} has no latitude and longitude that could be found, and no source is on a grid.\n"
        "Name its axes with `coordinates: {latitude: ..., longitude: ...}`, or add a source that has maps."
    )


def _needs_a_choice(gridded: Sequence[tuple[Catalog, Grid]]) -> DataError:
    """Propose the resolution of the coarsest source, since a finer grid would only repeat its values."""
    coarsest = max(min(grid.spacing) for _, grid in gridded)
    resolution = next((side for side in ROUND_RESOLUTIONS if side >= 0.95 * coarsest), ROUND_RESOLUTIONS[-1])
    listed = dict.fromkeys(
        f"{f'`{catalog.label}` in ' if catalog.label else ''}{catalog} has {grid}" for catalog, grid in gridded
    )
    like = next((catalog.name for catalog, grid in gridded if grid.states_its_corners), None)
    problem = "the sources are not on one grid of latitudes and longitudes" if len(listed) > 1 else "a cube needs axes"
    return DataError(
        f"{problem}: {'; '.join(listed)}.\nChoose the dataset's grid with `grid: {{resolution: {resolution:g}}}`"
        + (f" or `grid: {{like: {like}}}`." if like else ".")
    )
