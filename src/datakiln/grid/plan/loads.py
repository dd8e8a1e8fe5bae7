"""All that a dataset's sources settle: its grid, its channels, its steps, and the jobs that load them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from datakiln.core.cache import read_cached, write_cached
from datakiln.core.errors import DataError, collected_warnings, warn
from datakiln.core.findings import Findings
from datakiln.core.keys import key_of
from datakiln.core.sources import Source, find_sources
from datakiln.core.stage import Cost, Dataset, Stage, StagePart, Workload
from datakiln.grid.blocks import UNDATED, periods_of
from datakiln.grid.channel import Channel
from datakiln.grid.expression import Expression
from datakiln.grid.field import ReadOptions
from datakiln.grid.format import TimeStep
from datakiln.grid.formats.format import Format
from datakiln.grid.grid import Grid
from datakiln.grid.legacy import Conventions
from datakiln.grid.plan.ambiguities import joins_tables
from datakiln.grid.plan.catalog import Catalog, code_key_of, describe_files, naming_source
from datakiln.grid.plan.grids import check_overlap, check_places, common_grid, dataset_grid
from datakiln.grid.plan.periods import SourcePlan, plan_of_source
from datakiln.grid.plan.records import check_one_calendar
from datakiln.grid.plan.sources import ChannelPlanner, PlannedChannel, chosen_channels, origin_names
from datakiln.grid.plan.variables import SourceChannel, find_mixed_units
from datakiln.grid.settings import GridSettings
from datakiln.grid.source_settings import GridChoice, SourceSettings
from datakiln.grid.stages.load import CELLS_AT_ONCE
from datakiln.grid.stages.recipes import LoadOptions, SourceRecipe
from datakiln.grid.timeline import Timeline

Runs = tuple[tuple[int, int], ...]
"""Runs of steps, each [start, stop)."""


class LoadStages:
    """The jobs for just those periods of each source that some split needs."""

    def __init__(
        self, plans: Sequence[SourcePlan], files: Mapping[str, Sequence[Source]], timelines: Iterable[Timeline]
    ) -> None:
        needed = {name for timeline in timelines for name in periods_of(timeline)}
        self._periods_of = {stage: own for plan in plans for stage, own in _stages_of(plan, files[plan.name], needed)}
        weights = dict.fromkeys(need for stage in self._periods_of for need in stage.needs)
        self.stages = [*weights, *self._periods_of]

    def needs(self, timeline: Timeline) -> tuple[Stage, ...]:
        """Return the loads that write blocks for any of a timeline's steps."""
        needed = set(periods_of(timeline))
        return tuple(stage for stage, own in self._periods_of.items() if own & needed)

    def reads(self, timeline: Timeline, *suffixes: str) -> dict[str, tuple[str, ...]]:
        """Return, by the label of each of `needs(timeline)`, patterns for its files of those steps and suffixes."""
        needed = set(periods_of(timeline))
        return {
            stage.label: tuple(
                f"{name}.*{suffix}" for name in sorted(self._periods_of[stage] & needed) for suffix in suffixes
            )
            for stage in self.needs(timeline)
        }


@dataclass(frozen=True, eq=False)
class LoadRequest:
    """The settings that decide a dataset's loads."""

    sources: Mapping[str, SourceSettings]
    time_step: TimeStep
    grid: GridChoice | None = None
    saved_grid: Grid | None = None
    conventions: Conventions = field(default_factory=Conventions)
    used: tuple[str, ...] | None = None
    """The loaded channels that the settings name, if that is a whole list."""
    named: tuple[str, ...] = ()
    """Those that they name in any case."""
    chooses_channels: bool = False


@dataclass(frozen=True, eq=False)
class Loads:
    """What planning found in the sources. It is kept between runs."""

    grid: Grid
    channels: tuple[Channel, ...]
    problems: tuple[tuple[str, str | None], ...]
    """Findings, each with its name for `allow`. If one has none, the fields below are empty."""
    timeline: Timeline
    """It holds the steps from the dataset's first to its last."""
    coverage: dict[str, Runs]
    """For each source with dates, the steps that have records."""
    sources: tuple[SourcePlan, ...]


def find_files(request: LoadRequest) -> dict[str, list[Source]]:
    """Return each source's files."""
    files = {}
    for name, settings in request.sources.items():
        with naming_source(name, settings):
            files[name] = find_sources(settings.path, group="" if settings.keeps_table_axes else name)
    return files


def plan_loads(dataset: Dataset[GridSettings], request: LoadRequest, files: Mapping[str, Sequence[Source]]) -> Loads:
    """Check all that can be known without decoding a map. While no file, setting or code changes, none is opened."""
    settings = [source.model_dump(mode="json") for source in request.sources.values()]
    asked = key_of(
        request=replace(request, sources={}, grid=None),
        settings=[
            list(request.sources),
            settings,
            [type(source).__name__ for source in request.sources.values()],
            str(request.grid),
        ],
        files=[(str(source.path), *source.states()) for sources in files.values() for source in sources],
        code=dataset.code_key(__name__, ["cf-units"]),
    )
    path = dataset.cache / "loads"
    key, code_keys, warnings, loads = read_cached(path) or (None, {}, (), None)
    if key != asked or any(
        code_key_of(file_format, dataset.code_key) != known for file_format, known in code_keys.items()
    ):
        catalogs, findings = [], Findings()
        try:
            with collected_warnings() as raised:
                for name, source in request.sources.items():
                    options = read_options(source, request)
                    with findings.collecting(), naming_source(name, source):
                        found = describe_files(files[name], options, dataset.cache / f"files-{name}", dataset.code_key)
                        catalogs.append(Catalog(name, source, options, found))
                findings.refuse()
                loads = loads_of(catalogs, request)
        finally:
            for warning in sorted(raised):
                warn(warning)
        formats = {contents.format for catalog in catalogs for contents in catalog.files_by_contents}
        write_cached(path, (asked, {own: code_key_of(own, dataset.code_key) for own in formats}, sorted(raised), loads))
    else:
        for warning in warnings:
            warn(warning)
    assert isinstance(loads, Loads)
    return loads


def read_options(source: SourceSettings, request: LoadRequest) -> ReadOptions:
    """Return how a source's files are read."""
    texts = list(source.variables.values()) if isinstance(source.variables, dict) else source.variables
    texts = request.used if texts is None and not source.select else texts
    wanted = None
    if texts is not None:
        texts = [*texts, *source.keep, *source.select, *filter(None, [source.where])]
        wanted = frozenset([*texts, *(name for text in texts for name in names_in(text))])
    return ReadOptions(
        coordinates=source.coordinates.model_dump(exclude_none=True) if source.coordinates else {},
        points=source.points,
        valid_range=source.valid_range,
        wanted=wanted,
        row_step=request.time_step if source.has_one_record_per_step else None,
        keeps_axes_as_found=request.conventions.keeps_axes_as_found,
    )


def names_in(text: str) -> tuple[str, ...]:
    """Return the names in an expression. One that cannot be read is reported later, with its channel's name."""
    try:
        return Expression(text).names
    except DataError:
        return ()


def loads_of(catalogs: Sequence[Catalog], request: LoadRequest) -> Loads:
    """Work out the loads of sources whose files have been described."""
    findings, step = Findings(), request.time_step
    offered = chosen_channels(
        catalogs, request.used, request.named, findings, chooses_channels=request.chooses_channels
    )
    grids = {catalog: _grids_of(catalog, channels, request, findings) for catalog, channels in offered.items()}
    distinct = {catalog: list(dict.fromkeys(filter(None, own))) for catalog, own in grids.items()}
    target, origins = dataset_grid(request.grid, distinct, request.saved_grid), origin_names(catalogs)
    planned, recipes = {}, {catalog: _recipe_of(catalog, target) for catalog in catalogs}
    for catalog in catalogs:
        for grid in distinct[catalog]:
            check_overlap(catalog, grid, target)
        keeps_doubles = request.conventions.precision == "float64"
        planner = ChannelPlanner(catalog, recipes[catalog], step, origins[catalog], keeps_doubles=keeps_doubles)
        planned[catalog] = [
            planner.planned(*pair, findings) for pair in zip(offered[catalog], grids[catalog], strict=True)
        ]
    everything = [channel for channels in planned.values() for channel in channels]
    channels, problems = tuple(channel.channel for channel in everything), tuple(findings.problems)
    if not all(channel.times for channel in everything):
        return Loads(target, channels, problems, Timeline(step), {}, ())
    timeline = _timeline_of(everything, step, catalogs[0])
    coverage = {catalog.name: runs for catalog, own in planned.items() if (runs := _covered_runs(own, timeline))}
    _warn_of_disjoint_periods(
        {name: runs for name, runs in coverage.items() if not request.sources[name].optional}, timeline
    )
    sources = tuple(plan_of_source(catalog, recipes[catalog], own) for catalog, own in planned.items())
    return Loads(target, channels, problems, timeline, coverage, sources)


def _grids_of(
    catalog: Catalog, channels: Sequence[SourceChannel], request: LoadRequest, findings: Findings
) -> list[Grid | None]:
    """Return the grid that each channel's records are combined on, once its variables are seen to suit each other."""
    variables = list(dict.fromkeys(variable for channel in channels for variable in channel.variables))
    # A cube of `source` has the axes that a table of its cells would get, unless something else decides them.
    as_found = request.conventions.keeps_axes_as_found or bool(request.saved_grid or request.grid)
    with naming_source(catalog.name, catalog.settings):
        for variable in variables:
            check_places(catalog, variable)
            find_mixed_units(catalog, variable, findings)
        is_one_grid = catalog.settings.keeps_table_axes and not request.grid
        shared = common_grid(catalog, variables, as_found=as_found) if is_one_grid else None
        grids = [common_grid(catalog, channel.variables, as_found=as_found) for channel in channels]
    firsts: dict[Grid, Grid] = {}
    return [grid and (shared or firsts.setdefault(grid, grid)) for grid in grids]


def _recipe_of(catalog: Catalog, target: Grid) -> SourceRecipe:
    settings = catalog.settings
    return SourceRecipe(
        target,
        replace(catalog.options, wanted=None, target=target),
        settings.where,
        tuple(sorted(set(settings.missing_values or ()))),
        settings.regrid,
        float(settings.min_cell_coverage),
        settings.shift_seconds if settings.points else 0,
        joins_tables(catalog),
    )


def _timeline_of(channels: Sequence[PlannedChannel], step: TimeStep, first: Catalog) -> Timeline:
    """Return the steps of the dated grids, or else of the points, or else of the series, in their one calendar."""
    calendars = {
        planned.times.schedule.timeline.calendar: f"`{planned.channel.source or planned.channel.name}`"
        for planned in channels
        if planned.times
        and planned.times.timing in ("dated", "points")
        and planned.channel.time_step not in ("month", "year")
    }
    check_one_calendar(calendars, step)
    timeline = Timeline(step, next(iter(calendars), "standard"))
    points = [planned for planned in channels if planned.channel.timing == "points"]
    for deciding in ([planned for planned in channels if planned.grid], points, channels):
        if runs := _covered_runs(deciding, timeline):
            return timeline.holding(range(runs[0][0], runs[-1][1]))
    raise DataError(
        f"no source has dated records, so there are no time steps: {first} is static or a climatology.\n"
        "Add a source with dates. If the files have a time, name it with `coordinates: {time: ...}`; "
        "if their names give it, write the path as in `sst_{year}{month}.nc`."
    )


def _covered_runs(channels: Iterable[PlannedChannel], timeline: Timeline) -> Runs:
    """Return the dataset's steps at which any of the channels has dated records."""
    edges = [np.empty((0, 2), np.int64)]
    for times in {planned.times for planned in channels}:
        if times and times.timing in ("dated", "points"):
            own = Timeline(times.schedule.timeline.step, timeline.calendar)
            edges.append(timeline.steps_at(own.starts(np.unique(times.schedule.rows["step"])[:, None] + [0, 1])))
    starts, stops = np.concatenate(edges).T
    order = np.argsort(starts)
    starts, reached = starts[order], np.maximum.accumulate(stops[order])
    begins_a_run = np.append(True, starts[1:] > reached[:-1])[: len(starts)]
    return tuple(zip(starts[begins_a_run].tolist(), reached[np.roll(begins_a_run, -1)].tolist(), strict=True))


def _warn_of_disjoint_periods(coverage: Mapping[str, Runs], timeline: Timeline) -> None:
    """Warn if one source ends before another begins, since the fit can only say that a channel has no value."""
    periods = {name: timeline.holding(range(runs[0][0], runs[-1][1])) for name, runs in coverage.items()}
    for early, late in itertools.permutations(periods, 2):
        if periods[early].stop <= periods[late].start:
            warn(
                f"`{early}` covers {periods[early]}, and `{late}` covers {periods[late]}, so no "
                "step has both. Add the files "
                "that are absent, or set `time: climatology` or `time: static` on a source that "
                "holds for other years too."
            )


def _stages_of(plan: SourcePlan, files: Sequence[Source], needed: set[str]) -> Iterator[tuple[Stage, set[str]]]:
    """Yield each load of a source, with the periods that it writes."""
    weights = {
        options.grid: Stage(
            "weights",
            options,
            sources=(files[file],),
            **_code_of([options.format]),
            cost=lambda _: Cost.of(memory=1500 * plan.cells),
            part=StagePart(plan.name, options.grid.key, "grid"),
        )
        for options, file in plan.weights
    }
    for name, numbers in plan.jobs(needed).items():
        periods = tuple(plan.periods[number] for number in numbers)
        positions = {
            file: position
            for position, file in enumerate(sorted({file for number in numbers for file in plan.files[number]}))
        }
        own_names = {period.name for period in periods}
        grids = dict.fromkeys(block.grid for period in periods for block in period.blocks)
        unit = (
            "month"
            if "-" in name
            else "part"
            if len({period[:4] for period in own_names}) > 1 or name == UNDATED or plan.years_in_a_job > 1
            else "year"
        )
        stage = Stage(
            "load",
            LoadOptions(
                plan.recipe, periods, tuple(tuple(positions[file] for file in plan.files[number]) for number in numbers)
            ),
            sources=tuple(files[file] for file in positions),
            needs=tuple(weights[grid] for grid in grids if grid in weights),
            **_code_of({file_format for period in periods for file_format in period.formats}),
            cost=partial(_load_cost, plan),
            part=StagePart(plan.name, name, unit),
        )
        yield stage, own_names


def _code_of(formats: Iterable[Format]) -> dict[str, Any]:
    """Return the `modules` and `libraries` of a stage that reads these formats, and no others."""
    pairs = [(file_format.modules, file_format.libraries) for file_format in formats]
    modules, libraries = (tuple(sorted(set().union(*names))) for names in zip(*pairs, strict=True))
    return {"modules": modules, "libraries": (*libraries, "cf-units")}


def _load_cost(plan: SourcePlan, work: Workload) -> Cost:
    """A load holds the sums of some channels, the copies for regridding, and a reader's buffers."""
    held = min(plan.cells * len(plan.periods[0].blocks), max(plan.cells, CELLS_AT_ONCE))
    return Cost.of(memory=(6e8 if plan.read_whole else 2e8) + 30 * held + 100 * plan.cells, traffic=10 * work.size)
