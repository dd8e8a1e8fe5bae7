"""From the sources' settings and listed files to everything that their load jobs are told."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.format import TimeStep
from datakiln.grid.sources.contents import RectilinearGrid
from datakiln.grid.sources.names import find_name, folded
from datakiln.grid.sources.settings import SourceSettings, duration_seconds
from datakiln.grid.sources.source_file import ReadOptions
from datakiln.grid.stages.load.blocks import BlockLayout, LoadedChannel
from datakiln.grid.stages.load.options import ChannelRecipe, SourceRecipe
from datakiln.grid.stages.load.planning.catalog import CodeKey, catalog_of
from datakiln.grid.stages.load.planning.channels import SourceChannel, all_variables, channels_of, check_dimensions
from datakiln.grid.stages.load.planning.grids import SourceGrid, cell_count, common_grid, dataset_grid
from datakiln.grid.stages.load.planning.listing import ListedFile, naming_source
from datakiln.grid.stages.load.planning.loads import LoadRequest, PlannedLoads, PlannedPart, PlannedSource
from datakiln.grid.stages.load.planning.parts import map_parts
from datakiln.grid.stages.load.planning.points import point_times
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.records import check_one_calendar, holdings_of
from datakiln.grid.stages.load.planning.times.timetable import Timetable, timetable_of
from datakiln.grid.timeline import Integers, Timeline


@dataclass(frozen=True, eq=False)
class _Resolved:
    """One source's channels, before the dataset's grid is known."""

    source: CatalogedSource
    channels: Sequence[SourceChannel]
    recipes: Sequence[ChannelRecipe]
    grids: Sequence[SourceGrid]
    steps: Sequence[Integers]
    """For each channel, the steps of its blocks that have records."""
    timetables: Sequence[Timetable] = ()
    point_parts: Sequence[PlannedPart] = ()


def resolve_loads(
    request: LoadRequest, files: Mapping[str, Sequence[ListedFile]], cache: Path, code_key: CodeKey
) -> PlannedLoads:
    """Check all that can be known without decoding a map, and divide the work. `files` are each source's, by name."""
    sources = []
    for name, settings in request.sources.items():
        with naming_source(name):
            options = ReadOptions(_coordinates(settings), settings.points)
            catalog = catalog_of(files[name], options, cache / f"files-{name}.json", code_key)
        sources.append(CatalogedSource(name, settings, catalog))
    resolved = []
    for source, channels in _chosen_channels(sources, request).items():
        with naming_source(source.name):
            resolved.append(_resolve(source, channels, request))
    target = dataset_grid(request.grid, {each.source: each.grids for each in resolved}, request.saved_axes)
    timeline = _timeline(resolved, request.time_step)
    loaded = tuple(
        LoadedChannel(
            channel.name,
            channel.units,
            each.source.name,
            recipe.timing,
            is_series=recipe.grid is None and not each.source.settings.points,
            optional=each.source.settings.optional,
        )
        for each in resolved
        for channel, recipe in zip(each.channels, each.recipes, strict=True)
    )
    layout = BlockLayout(target.latitude, target.longitude, timeline.step, timeline.calendar, loaded)
    return PlannedLoads(layout, _span(resolved, timeline), tuple(_planned(each, target, timeline) for each in resolved))


def _coordinates(settings: SourceSettings) -> dict[str, str]:
    return settings.coordinates.model_dump(exclude_none=True) if settings.coordinates else {}


def _chosen_channels(
    sources: Sequence[CatalogedSource], request: LoadRequest
) -> dict[CatalogedSource, list[SourceChannel]]:
    """Where `variables` is not set and `columns` is, only the variables that the dataset uses are loaded."""
    offered = {}
    for source in sources:
        with naming_source(source.name):
            check_dimensions(source)
            offered[source] = list(_offered_channels(source, request))
    names = [channel.name for channels in offered.values() for channel in channels]
    # With a misspelt column all are kept, so that the error about it can propose one.
    if request.used is not None and all(find_name(name, set(names)) for name in request.used):
        used = {find_name(name, set(names)) for name in request.used}
        for source, channels in offered.items():
            if source.settings.variables is None:
                offered[source] = [channel for channel in channels if channel.name in used] or channels[:1]
    owners: dict[str, str] = {}
    for source, channel in ((source, channel) for source, channels in offered.items() for channel in channels):
        if (key := folded(channel.name)) in owners:
            both = " and ".join(dict.fromkeys(f"`{name or 'source'}`" for name in (owners[key], source.name)))
            raise DataError(
                f"two channels of {both} are called `{channel.name}`.\n"
                f"Rename one, as in `variables: {{{channel.name}_2: {channel.name}}}`, or leave it out of `variables`."
            )
        owners[key] = source.name
    return offered


def _offered_channels(source: CatalogedSource, request: LoadRequest) -> Iterator[SourceChannel]:
    variables = source.settings.variables
    if variables is not None:
        for name, text in variables.items() if isinstance(variables, dict) else zip(variables, variables, strict=True):
            yield from channels_of(source, name.strip(), text)
        return
    refusals = []
    for name in (names := all_variables(source)):
        try:
            yield from channels_of(source, name.strip(), name)
        except DataError as error:
            refusals.append(error)
            is_named = any(find_name(each, [name]) for each in request.used or ())
            if is_named or not request.chooses_channels or len(refusals) == len(names):
                raise (error if is_named else refusals[0]) from None


def _resolve(source: CatalogedSource, channels: Sequence[SourceChannel], request: LoadRequest) -> _Resolved:
    def recipe(channel: SourceChannel, times: Timetable, grid: int | None) -> ChannelRecipe:
        step, calendar = times.timeline.step, times.timeline.calendar
        return ChannelRecipe(
            channel.name, channel.expression.text, channel.operands, times.timing, step, calendar, grid
        )

    if source.settings.points:
        times = point_times(source, channels, request.time_step)
        own = times.timing, times.timeline.step, times.timeline.calendar
        recipes = [ChannelRecipe(each.name, each.expression.text, each.operands, *own) for each in channels]
        return _Resolved(source, channels, recipes, (), [times.steps] * len(channels), point_parts=times.parts)
    holdings = [{each.name: holdings_of(source, each) for each in channel.operands} for channel in channels]
    pooled = [[each for own in by_name.values() for each in own] for by_name in holdings]
    as_found = request.legacy or request.saved_axes is not None or request.grid is not None
    if source.name or request.grid:
        own_grids = [common_grid(source, each, as_found=as_found) for each in pooled]
    else:
        shared = common_grid(source, [each for own in pooled for each in own], as_found=as_found)
        own_grids = [shared if any(each.places for each in own) else None for own in pooled]
    grids = list(dict.fromkeys(filter(None, own_grids)))
    timetables = [timetable_of(source, by_name, request.time_step) for by_name in holdings]
    recipes = [
        recipe(channel, times, grids.index(grid) if grid else None)
        for channel, times, grid in zip(channels, timetables, own_grids, strict=True)
    ]
    return _Resolved(source, channels, recipes, grids, [np.unique(each.steps) for each in timetables], timetables)


def _timeline(resolved: Sequence[_Resolved], step: TimeStep) -> Timeline:
    calendars = {
        recipe.calendar: f"`{each.source.name}`" if each.source.name else f"`{recipe.name}`"
        for each in resolved
        for recipe in each.recipes
        if recipe.timing in ("dated", "points") and recipe.time_step not in ("month", "year")
    }
    check_one_calendar(calendars, step)
    return Timeline(step, next(iter(calendars), "standard"))


def _runs(source: _Resolved, timeline: Timeline, channels: Sequence[int]) -> list[tuple[int, int]]:
    """Return the runs of the dataset's steps, [start, stop), at which any of these channels has records."""
    edges = [np.empty((0, 2), np.int64)]
    for number in channels:
        own = Timeline(source.recipes[number].time_step, timeline.calendar)
        edges.append(timeline.steps_at(own.starts(source.steps[number][:, None] + [0, 1])))
    starts, stops = np.unique(np.concatenate(edges), axis=0).T
    reached = np.maximum.accumulate(stops)
    is_first = np.append(True, starts[1:] > reached[:-1])[: len(starts)]
    return list(zip(starts[is_first].tolist(), reached[np.roll(is_first, -1)].tolist(), strict=True))


def _span(resolved: Sequence[_Resolved], timeline: Timeline) -> tuple[int, int]:
    """Return the first step and the one after the last: of the dated grids, or else the points, or else the series."""
    for timing, gridded in (("dated", True), ("points", False), ("dated", False)):
        runs = []
        for each in resolved:
            chosen = [
                n for n, one in enumerate(each.recipes) if (one.timing, one.grid is not None) == (timing, gridded)
            ]
            runs += _runs(each, timeline, chosen)
        if runs:
            return min(start for start, _ in runs), max(stop for _, stop in runs)
    source = resolved[0].source
    raise DataError(
        f"no source has dated records, so there are no time steps: {source.files_text} is static or a climatology.\n"
        "Add a source with dates. If the files have a time, name it with `coordinates: {time: ...}`; if their names "
        "give it, write the path as in `sst_{year}{month}.nc`."
    )


def _planned(resolved: _Resolved, target: RectilinearGrid, timeline: Timeline) -> PlannedSource:
    source, settings = resolved.source, resolved.source.settings
    recipe = SourceRecipe(
        name=source.name,
        channels=tuple(resolved.recipes),
        grids=tuple(resolved.grids),
        target=target,
        where=settings.where,
        aggregate=settings.aggregate,
        regrid=settings.regrid,
        min_cell_coverage=float(settings.min_cell_coverage),
        points=settings.points,
        shift_seconds=duration_seconds(settings.shift or "0s") if settings.points else 0,
        valid_range=settings.valid_range,
        coordinates=_coordinates(settings),
        missing_values=tuple(sorted(set(settings.missing_values or ()))),
    )
    sizes = [
        0 if each.grid is None else max(cell_count(resolved.grids[each.grid]), cell_count(target))
        for each in recipe.channels
    ]
    parts = resolved.point_parts or map_parts(
        source,
        resolved.timetables,
        sum(
            size * len(each.files) * each.records_per_year
            for size, each in zip(sizes, resolved.timetables, strict=True)
        ),
    )
    dated = [number for number, each in enumerate(recipe.channels) if each.timing in ("dated", "points")]
    formats = tuple(sorted({file.kind.format for file in source.unlike_files}))
    return PlannedSource(recipe, tuple(parts), tuple(_runs(resolved, timeline, dated)), formats, max(sizes))
