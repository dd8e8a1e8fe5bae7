"""The load stages of a dataset: one job for each part of each source."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import xxhash
from pydantic import TypeAdapter

from datakiln.core.errors import DataError, collected_warnings, warn
from datakiln.core.sources import Source
from datakiln.core.stage import Cost, Dataset, Stage, StagePart, Workload
from datakiln.grid.expression import Expression
from datakiln.grid.format import TimeStep
from datakiln.grid.legacy import conventions_of
from datakiln.grid.settings import GridSettings
from datakiln.grid.formats.detection import ARRAY_FORMATS, decoding_libraries, require_readers
from datakiln.grid.names import USUAL_NAMES, folded
from datakiln.grid.source_settings import SourceSettings
from datakiln.grid.stages.load.blocks import UNDATED, block_prefixes
from datakiln.grid.stages.load.options import CELLS_AT_ONCE, FileSet, LoadOptions
from datakiln.grid.stages.load.planning.cache import read_cached, write_cached
from datakiln.grid.stages.load.planning.listing import ListedFile, files_text, list_files, naming_source
from datakiln.grid.stages.load.planning.loads import LoadRequest, PlannedLoads, PlannedPart, PlannedSource

RESOLVER_MODULE = "datakiln.grid.stages.load.planning.resolve"
CACHE_FILE = "loads.json"
# What `derived` may use besides channels, and what `columns` may call a coordinate.
_COORDINATE_NAMES = {"hour", "day_of_year", *(name for names in USUAL_NAMES.values() for name in names)}


class LoadPlan:
    """Knows which load stages cover which of a dataset's time steps."""

    def __init__(self, planned: PlannedLoads, name: str) -> None:
        self.layout, self.steps, self.name = planned.layout, range(*planned.span), name
        self.coverage = {each.recipe.name: each.coverage for each in planned.sources if each.coverage}
        """For each dated source, the runs of steps, [start, stop), that have records."""
        self._stages = {stage: part.periods for source in planned.sources for stage, part in _stages_of(source)}

    def needs(self, period: range) -> tuple[Stage, ...]:
        """Return the stages that write blocks for any of these steps."""
        months = self.layout.timeline.dates_of([period[0], period[-1]])
        first, last = (f"{year:04}-{month:02}" for year, month in zip(months["year"], months["month"], strict=True))
        last = last if self.layout.time_step != "year" else f"{last[:4]}-12"

        def is_needed(name: str) -> bool:
            return name == UNDATED or first[: len(name)] <= name <= last[: len(name)]

        return tuple(stage for stage, periods in self._stages.items() if any(map(is_needed, periods)))

    def reads(self, period: range) -> dict[str, tuple[str, ...]]:
        """Return, by the label of each of `needs(period)`, the patterns of the files that `Blocks` reads there."""
        prefixes = set(block_prefixes(self.layout.timeline, period))
        own = {stage: {name.partition("-")[0] for name in self._stages[stage]} for stage in self.needs(period)}
        return {stage.label: tuple(f"{each}*" for each in sorted(names & prefixes)) for stage, names in own.items()}


def plan_loads(
    dataset: Dataset[GridSettings],
    time_step: TimeStep,
    saved_axes: tuple[tuple[float, ...], tuple[float, ...]] | None = None,
) -> LoadPlan:
    """Plan the loads of `source` or `sources`. While no file, setting or code changes, no source file is opened."""
    request, files = _request_of(dataset.settings, time_step, saved_axes), {}
    for name, settings in request.sources.items():
        with naming_source(name):
            files[name] = list_files(settings.path)
    planned = _cached_or_resolved(dataset, request, files)
    if dataset.settings.sources:
        return LoadPlan(planned, "the dataset")
    return LoadPlan(planned, files_text(files[""][0].path, len(files[""])))


@dataclass(frozen=True)
class _CachedLoads:
    key: str
    warnings: tuple[str, ...]
    loads: PlannedLoads


def _cached_or_resolved(
    dataset: Dataset[GridSettings], request: LoadRequest, files: Mapping[str, Sequence[ListedFile]]
) -> PlannedLoads:
    asked = xxhash.xxh3_128_hexdigest(ascii((request, files)).encode())

    def key_for(loads: PlannedLoads) -> str:
        formats = {each for source in loads.sources for each in source.formats}
        require_readers(formats)
        return f"{asked} {dataset.code_key(RESOLVER_MODULE, decoding_libraries(formats))}"

    shape = TypeAdapter(_CachedLoads)
    cached = read_cached(dataset.cache / CACHE_FILE, shape)
    if cached is None or not cached.key.startswith(asked) or cached.key != key_for(cached.loads):
        from datakiln.grid.stages.load.planning.resolve import resolve_loads

        with collected_warnings() as raised:
            loads = resolve_loads(request, files, dataset.cache, dataset.code_key)
        cached = _CachedLoads(key_for(loads), tuple(sorted(raised)), loads)
        write_cached(dataset.cache / CACHE_FILE, shape, cached)
    for warning in cached.warnings:
        warn(warning)
    return cached.loads


def _request_of(
    settings: GridSettings, time_step: TimeStep, saved_axes: tuple[tuple[float, ...], tuple[float, ...]] | None
) -> LoadRequest:
    defaults = {"coordinates": settings.coordinates, "missing_values": settings.missing_values}
    sources = {
        name: each.model_copy(update={key: value for key, value in defaults.items() if getattr(each, key) is None})
        for name, each in (settings.sources or {"": SourceSettings.model_construct(path=settings.source or ())}).items()
    }
    chooses_channels = settings.columns is not None or settings.normalizer is not None
    return LoadRequest(
        sources,
        settings.grid,
        time_step,
        saved_axes,
        conventions_of(settings.legacy).keeps_axes_as_found,
        _used(settings),
        chooses_channels,
    )


def _used(settings: GridSettings) -> tuple[str, ...] | None:
    """Return the loaded channels that the settings name, if `columns` makes that a whole list."""
    if settings.columns is None or settings.normalizer:  # A saved normalizer's `derived` may need other channels.
        return None
    try:
        in_derived = [name for text in settings.derived.values() for name in Expression(text).names]
    except DataError:  # The plan of the cubes reports it, with the channel's name.
        return None
    named = [*settings.columns, *settings.targets, *filter(None, [settings.mask]), *in_derived]
    coordinates = settings.coordinates.model_dump(exclude_none=True).values()
    others = _COORDINATE_NAMES | set(map(folded, [*settings.derived, *coordinates]))
    return tuple(sorted({name.strip() for name in named if folded(name) not in others}))


def _stages_of(source: PlannedSource) -> Iterator[tuple[Stage, PlannedPart]]:
    recipe, libraries = source.recipe, decoding_libraries(source.formats)
    by_file = {} if recipe.name else _sources_by_file([path for part in source.parts for path in part.files])
    for part in source.parts:
        first = part.periods[0]
        unit = "part" if len(part.periods) > 1 or first == UNDATED else "month" if "-" in first else "year"
        own = (
            (_file_set(f"{recipe.name}/{first}", part.files),) if recipe.name else map(by_file.__getitem__, part.files)
        )
        stage = Stage(
            "load",
            LoadOptions(recipe, part.periods, part.schedules, part.file_times),
            sources=tuple(own),
            libraries=libraries,
            cost=partial(_load_cost, source),
            part=StagePart(recipe.name or "source", first, unit),
        )
        yield stage, part


def _file_set(name: str, paths: Sequence[str]) -> FileSet:
    """Name the files from the folder that holds them all, so that moving it changes no key."""
    folders = {os.path.dirname(path) for path in paths}
    if len(folders) == 1:
        return FileSet(Path(folders.pop()), name, tuple(map(os.path.basename, paths)))
    common = os.path.commonpath(list(map(os.path.abspath, folders)))
    inside = {folder: os.path.relpath(folder or ".", common) for folder in folders}
    names = (os.path.normpath(f"{inside[os.path.dirname(path)]}/{os.path.basename(path)}") for path in paths)
    return FileSet(Path(common if os.path.isabs(paths[0]) else os.path.relpath(common)), name, tuple(names))


def _sources_by_file(paths: Sequence[str]) -> dict[str, Source]:
    """Return a source for each path, since under `source` the manifest lists each file by itself."""
    distinct = list(dict.fromkeys(paths))
    names = _file_set("", [path.rstrip("/") for path in distinct]).files
    return {path: Source(Path(path), name) for path, name in zip(distinct, names, strict=True)}


def _load_cost(source: PlannedSource, work: Workload) -> Cost:
    """Estimate a load's cost. It holds the sums of some channels, the copies for regridding, and a reader's buffers."""
    held = min(source.cells * len(source.recipe.channels), max(source.cells, CELLS_AT_ONCE))
    reader = 2e8 if set(source.formats) <= set(ARRAY_FORMATS) and not source.recipe.points else 6e8
    return Cost.of(memory=reader + 30 * held + 100 * source.cells, traffic=10 * work.size)
