"""From the sources' settings and listed files to everything that their load jobs are told."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.sources.contents import RectilinearGrid
from datakiln.grid.names import find_name, folded
from datakiln.grid.source_settings import SourceSettings, duration_seconds
from datakiln.grid.sources.source_file import ReadOptions
from datakiln.grid.stages.load.blocks import BlockLayout, LoadedChannel
from datakiln.grid.stages.load.options import ChannelRecipe, SourceRecipe, Timing
from datakiln.grid.stages.load.planning.catalog import CodeKey, catalog_of
from datakiln.grid.stages.load.planning.channels import SourceChannel, all_variables, channels_of, check_dimensions
from datakiln.grid.stages.load.planning.grids import SourceGrid, cell_count, common_grid, dataset_grid, warn_if_outside
from datakiln.grid.stages.load.planning.listing import ListedFile, naming_source
from datakiln.grid.stages.load.planning.loads import LoadRequest, PlannedLoads, PlannedPart, PlannedSource
from datakiln.grid.stages.load.planning.parts import map_parts
from datakiln.grid.stages.load.planning.points import point_times
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.records import Placement, holdings_of, placement_of
from datakiln.grid.stages.load.planning.times.span import (
    ChannelSteps,
    covered_runs,
    dataset_span,
    dataset_timeline,
    warn_of_disjoint_periods,
)
from datakiln.grid.stages.load.planning.times.timetable import Timetable, timetable_of
from datakiln.grid.timeline import Timeline


@dataclass(frozen=True, eq=False)
class _ResolvedSource:
    """One source's channels, before the dataset's grid is known."""

    source: CatalogedSource
    channels: Sequence[ChannelSteps]
    units: Sequence[str]
    grids: Sequence[SourceGrid] = ()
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
            resolve = _resolve_points if source.settings.points else _resolve_maps
            resolved.append(resolve(source, channels, request))
    target = dataset_grid(request.grid, {each.source: each.grids for each in resolved}, request.saved_axes)
    for each in (each for each in resolved if each.source.name or request.grid):
        warn_if_outside(each.source, each.grids, target)
    all_channels = [channel for each in resolved for channel in each.channels]
    timeline = dataset_timeline(all_channels, request.time_step)
    warn_of_disjoint_periods(all_channels, timeline)
    loaded = tuple(channel for each in resolved for channel in _loaded_channels(each))
    layout = BlockLayout(target.latitude, target.longitude, timeline.step, timeline.calendar, loaded)
    planned = tuple(_planned(each, target, timeline) for each in resolved)
    return PlannedLoads(layout, dataset_span(all_channels, timeline), planned)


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
            made_of = channel.expression.names[0] if channel.expression.is_variable else "..."
            renamed = f"variables: {{{channel.name}_2: {made_of}}}"
            remedy = f"Rename one, as in `{renamed}`, or leave it out of `variables`."
            raise DataError(
                f"two channels of {both} are called `{channel.name}`, in one letter case or another.\n"
                + (remedy if source.name else f"Choose one with `columns`, or {source.advice(renamed)}.")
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


def _resolve_points(
    source: CatalogedSource, channels: Sequence[SourceChannel], request: LoadRequest
) -> _ResolvedSource:
    times = point_times(source, channels, request.time_step)
    steps = [ChannelSteps(source, _recipe(each, times.timing, times.timeline, None), times.steps) for each in channels]
    return _ResolvedSource(source, steps, [each.units for each in channels], point_parts=times.parts)


def _resolve_maps(source: CatalogedSource, channels: Sequence[SourceChannel], request: LoadRequest) -> _ResolvedSource:
    """Channels whose variables lie in the same records, as the levels of one do, share their grid and timetable."""
    placements = [tuple(placement_of(source, each) for each in channel.operands) for channel in channels]
    holdings = {each: holdings_of(source, each) for each in dict.fromkeys(chain.from_iterable(placements))}
    # A cube of `source` has the axes that a table of its cells would get, unless something else decides them.
    as_found = request.keeps_axes_as_found or bool(request.saved_axes or request.grid)
    grid_of = partial(common_grid, source, as_found=as_found)
    shared = None if source.name or request.grid else grid_of(list(chain.from_iterable(holdings.values())))
    grids: dict[tuple[Placement, ...], SourceGrid | None] = {}
    timetables: dict[tuple[Placement, ...], Timetable] = {}
    for channel, placement in zip(channels, placements, strict=True):
        if placement not in timetables:
            own = {operand.name: holdings[each] for operand, each in zip(channel.operands, placement, strict=True)}
            pooled = list(chain.from_iterable(own.values()))
            grids[placement] = (shared or grid_of(pooled)) if any(each.places for each in pooled) else None
            timetables[placement] = timetable_of(source, own, request.time_step)
    distinct, steps = list(dict.fromkeys(filter(None, grids.values()))), []
    for channel, placement in zip(channels, placements, strict=True):
        times, grid = timetables[placement], grids[placement]
        recipe = _recipe(channel, times.timing, times.timeline, distinct.index(grid) if grid else None)
        steps.append(ChannelSteps(source, recipe, np.unique(times.steps)))
    units = [each.units for each in channels]
    return _ResolvedSource(source, steps, units, distinct, [timetables[each] for each in placements])


def _recipe(channel: SourceChannel, timing: Timing, timeline: Timeline, grid: int | None) -> ChannelRecipe:
    text = channel.expression.text
    return ChannelRecipe(channel.name, text, channel.operands, timing, timeline.step, timeline.calendar, grid)


def _loaded_channels(resolved: _ResolvedSource) -> Iterator[LoadedChannel]:
    name, settings = resolved.source.name, resolved.source.settings
    for channel, units in zip(resolved.channels, resolved.units, strict=True):
        is_series = channel.recipe.grid is None and not settings.points
        yield LoadedChannel(channel.recipe.name, units, name, channel.recipe.timing, is_series, settings.optional)


def _planned(resolved: _ResolvedSource, target: RectilinearGrid, timeline: Timeline) -> PlannedSource:
    source, settings = resolved.source, resolved.source.settings
    recipe = SourceRecipe(
        name=source.name,
        channels=tuple(each.recipe for each in resolved.channels),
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
    cells = [0 if each.grid is None else cell_count(resolved.grids[each.grid]) for each in recipe.channels]
    cells = [max(each, cell_count(target)) if each else 0 for each in cells]
    parts = resolved.point_parts or map_parts(source, resolved.timetables, cells)
    formats = tuple(sorted({file.kind.format for file in source.unlike_files}))
    return PlannedSource(recipe, tuple(parts), covered_runs(resolved.channels, timeline), formats, max(cells))
