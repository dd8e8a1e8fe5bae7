"""The grid that a source's maps are combined on, and the dataset's grid, which all sources are brought onto."""

from collections.abc import Mapping, Sequence

import numpy as np

from datakiln.core.errors import DataError, did_you_mean, prefixed, warn
from datakiln.grid.align.axes import SNAP, Axis
from datakiln.grid.align.cells import Cells
from datakiln.grid.align.regrid import share_any_area
from datakiln.grid.format import check_size
from datakiln.grid.sources.contents import CurvilinearGrid, RectilinearGrid
from datakiln.grid.formats.detection import ARRAY_FORMATS
from datakiln.grid.source_settings import GridChoice
from datakiln.grid.tables.snapping import Tally, completed
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.records import Holding

SourceGrid = RectilinearGrid | CurvilinearGrid
ROUND_RESOLUTIONS = (0.01, 0.02, 0.05, 0.1, 0.125, 0.25, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 10, 12, 15, 20, 30, 60)


def common_grid(source: CatalogedSource, holdings: Sequence[Holding], *, as_found: bool = False) -> SourceGrid | None:
    """Return the one grid of these variables, or None for series. Tables may each lack some rows or columns of it.

    Under `sources` its longitudes are the first file's. Under `source`, they are those that a table of the same cells
    would get: 0 to 360 if conventions are mixed, and completed between their ends unless `as_found`.
    """
    firsts = {id(each.places): each for each in reversed(holdings) if isinstance(each.places, SourceGrid)}
    distinct = sorted(firsts.values(), key=lambda each: each.file)
    grids = [each.places for each in distinct if isinstance(each.places, SourceGrid)]
    if not grids:
        return None
    largest = max(range(len(grids)), key=lambda number: cell_count(grids[number]))
    for holding, grid in zip(distinct, grids, strict=True):
        may_be_partial = source.files[holding.file].kind.format not in ARRAY_FORMATS
        if not _fits(grid, grids[largest], may_be_partial):
            one, other = (source.files[each.file].path for each in (distinct[largest], holding))
            raise DataError(
                f"the files are on different grids: {one} has {grid_text(grids[largest])}; "
                f"{other} has {grid_text(grid)}.\nMake them separate `sources`, and set `grid`."
            )
    rectilinear = [grid for grid in grids if isinstance(grid, RectilinearGrid)]
    if not rectilinear or (source.name and all(_fits(grid, grids[0], False) for grid in grids)):
        return grids[0]
    with prefixed(source.files_text):
        return _union(rectilinear, as_found)


def dataset_grid(
    choice: GridChoice | None,
    sources: Mapping[CatalogedSource, Sequence[SourceGrid]],
    saved_axes: tuple[tuple[float, ...], tuple[float, ...]] | None,
) -> RectilinearGrid:
    """Return the grid that `choice` describes, or else a saved normalizer's, or else the one that all sources share."""
    if choice and choice.resolution:
        return _regular(choice.resolution, choice.latitude or (-90, 90), choice.longitude or (-180, 180))
    if choice:
        return _cropped(_grid_of(str(choice.like), sources), choice)
    gridded = [(source, grid) for source, grids in sources.items() for grid in grids]
    if not gridded:
        raise _no_grid(next(iter(sources)))
    source, first = gridded[0]
    is_shared = isinstance(first, RectilinearGrid) and all(_fits(grid, first, False) for _, grid in gridded)
    if is_shared and not source.name:
        assert isinstance(first, RectilinearGrid)
        _warn_of_odd_axes(first, source)
        return first
    if saved_axes:
        return RectilinearGrid(*saved_axes)
    if isinstance(first, RectilinearGrid) and is_shared:
        return Cells.of(first).cropped(None, None).as_grid()
    raise _needs_a_choice(gridded)


def warn_if_outside(source: CatalogedSource, grids: Sequence[SourceGrid], target: RectilinearGrid) -> None:
    """Warn of maps that reach no cell of the dataset's grid, since the fit can only say that they have no value."""
    cells = Cells.of(target)
    for grid in (each for each in grids if isinstance(each, RectilinearGrid) and each != target):
        if not share_any_area(Cells.of(grid), cells):
            source.warn(
                f"{source.files_text} lies outside the dataset's grid: it has {grid_text(grid)}, and the dataset has "
                f"{grid_text(target)}. Correct `grid`, or leave the source out."
            )


def cell_count(grid: SourceGrid) -> int:
    return grid.shape[0] * grid.shape[1]


def grid_text(grid: SourceGrid) -> str:
    if isinstance(grid, CurvilinearGrid):
        return f"a curvilinear grid of {grid.shape[0]:,} x {grid.shape[1]:,} cells"
    return f"latitudes {Axis(np.array(grid.latitude)).text()}, longitudes {Axis(np.array(grid.longitude)).text()}"


def _fits(grid: SourceGrid, other: SourceGrid, may_be_partial: bool) -> bool:
    if isinstance(grid, CurvilinearGrid) or isinstance(other, CurvilinearGrid) or grid == other:
        return grid == other
    cells, others = Cells.of(grid), Cells.of(other)
    return cells.equals(others) or (may_be_partial and cells.coincides_with(others))


def _union(grids: Sequence[RectilinearGrid], as_found: bool) -> RectilinearGrid:
    latitudes = np.concatenate([grid.latitude for grid in grids])
    longitudes = np.concatenate([grid.longitude for grid in grids])
    in_both_conventions = longitudes.min() < -SNAP and ((longitudes > 180 + SNAP) & (longitudes <= 360)).any()
    if (in_both_conventions and not as_found) or (len(grids) > 1 and np.ptp(longitudes) > 360 - SNAP):
        longitudes = longitudes - 360 * np.floor((longitudes + SNAP) / 360)
    axes = {"latitude": Tally.of(latitudes).snapped().values, "longitude": Tally.of(longitudes).snapped().values}
    if not as_found:
        axes = {role: completed(role, values) for role, values in axes.items()}
    union = RectilinearGrid(tuple(axes["latitude"].tolist()), tuple(axes["longitude"].tolist()))
    # Only the file's own description has the bounds of its cells.
    return next((grid for grid in grids if (grid.latitude, grid.longitude) == (union.latitude, union.longitude)), union)


def _regular(resolution: float, latitude: tuple[float, float], longitude: tuple[float, float]) -> RectilinearGrid:
    counts = []
    for name, (low, high) in {"latitude": latitude, "longitude": longitude}.items():
        count = min((high - low) / resolution, 1e12)
        if abs(count - round(count)) > 0.01 or count < 0.5:
            nearest = low + max(1, int(count)) * resolution
            raise DataError(
                f"`grid`: cells of {resolution:g} degrees do not fill the {name}s from {low:g} to {high:g}.\n"
                f"Choose a resolution that divides {high - low:g}, or give it `{name}: [{low:g}, {nearest:.10g}]`."
            )
        counts.append(round(count))
    with prefixed("`grid`"):
        check_size(counts[0], counts[1], 1, 1)
    return Cells.between(np.linspace(*latitude, counts[0] + 1), np.linspace(*longitude, counts[1] + 1)).as_grid()


def _cropped(grid: RectilinearGrid, choice: GridChoice) -> RectilinearGrid:
    """Return the cells of a source's grid that lie in the chosen region, which must leave them in one piece."""
    whole = Cells.of(grid)
    cells = whole.cropped(choice.latitude, choice.longitude)
    if not all(cells.shape):
        raise DataError(
            f"no cell of `{choice.like}` lies in the region that `grid` gives: it has {grid_text(grid)}.\n"
            "Correct the ranges of `grid`."
        )
    longitude = cells.longitude
    has_a_gap = (longitude.lower[1:] - longitude.upper[:-1] > 2 * whole.longitude.spacing).any()
    is_reordered = (np.diff(whole.longitude.centres[whole.longitude.positions_of(longitude.centres)]) < 0).any()
    if has_a_gap and is_reordered:
        west, east = whole.longitude.lower.min(), whole.longitude.upper.max()
        raise DataError(
            f"`grid.longitude` cuts the region of `{choice.like}` in two, so cells that are far apart would be "
            f"neighbours.\nRemove it, or choose a range within [{west:g}, {east:g}]."
        )
    return cells.as_grid()


def _grid_of(name: str, sources: Mapping[CatalogedSource, Sequence[SourceGrid]]) -> RectilinearGrid:
    by_name = {source.name or "source": (source, grids) for source, grids in sources.items()}
    if name not in by_name:
        raise DataError(f"`grid.like` names `{name}`, which is no source. {did_you_mean(name, by_name)}")
    source, grids = by_name[name]
    if not grids or not isinstance(grids[0], RectilinearGrid):
        raise DataError(
            f"`grid.like` names `{name}`, but {source.files_text} has no axes of latitude and longitude to take.\n"
            "Name another source, or give a `resolution`."
        )
    return grids[0]


def _warn_of_odd_axes(grid: RectilinearGrid, source: CatalogedSource) -> None:
    """Warn of latitudes past a pole, and of a region that the axis cuts in two, which `source` keeps as it is."""
    if max(map(abs, grid.latitude)) > 90 + SNAP:
        warn(
            f"the latitudes run from {grid.latitude[0]:g} to {grid.latitude[-1]:g}. "
            "Are they swapped with the longitudes?"
        )
    for own in (group.places for group in source.files[0].kind.contents.groups):
        if isinstance(own, RectilinearGrid) and len(own.longitude) > 2:
            region = Cells.of(own).cropped(None, None).longitude
            west, east = region.centres[0], region.centres[-1]
            positions = Cells.of(grid).longitude.positions_of(region.centres)
            if east - west < 360 - 2 * region.spacing and (positions >= 0).all() and (np.diff(positions) < 0).any():
                warn(
                    f"the region from {west:g} to {east:g} degrees east lies at both ends of its axis, with nothing "
                    f"between. To keep it in one piece, set `grid: {{like: source, longitude: [{west:g}, {east:g}]}}`."
                )


def _no_grid(source: CatalogedSource) -> DataError:
    if source.settings.points:
        return DataError("no source is on a grid.\nGive the dataset one, such as `grid: {resolution: 1}`.")
    return DataError(
        f"{source.files_text} has no latitude and longitude that could be found, and no source is on a grid.\n"
        "Name its axes with `coordinates: {latitude: ..., longitude: ...}`, or add a source that has maps."
    )


def _needs_a_choice(gridded: Sequence[tuple[CatalogedSource, SourceGrid]]) -> DataError:
    """Propose the resolution of the coarsest source, since a finer grid would only repeat its values."""
    coarsest = max(min(_spacing(grid)) for _, grid in gridded)
    resolution = next((each for each in ROUND_RESOLUTIONS if each >= 0.95 * coarsest), ROUND_RESOLUTIONS[-1])
    listed = dict.fromkeys(
        f"{f'`{source.name}` in ' if source.name else ''}{source.files_text} has {grid_text(grid)}"
        for source, grid in gridded
    )
    like = next((source.name for source, grid in gridded if isinstance(grid, RectilinearGrid)), None)
    problem = "the sources are not on one grid of latitudes and longitudes" if len(listed) > 1 else "a cube needs axes"
    return DataError(
        f"{problem}: {'; '.join(listed)}.\nChoose the dataset's grid with `grid: {{resolution: {resolution:g}}}`"
        + (f" or `grid: {{like: {like}}}`." if like else ".")
    )


def _spacing(grid: SourceGrid) -> tuple[float, float]:
    if isinstance(grid, CurvilinearGrid):
        return grid.spacing
    cells = Cells.of(grid)
    return cells.latitude.spacing, cells.longitude.spacing
