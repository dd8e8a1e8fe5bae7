"""The stages of a grid dataset: the loads, one fit, a cube and an index for each split, and a last check."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_args

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.core.findings import Findings
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.grid import format as files
from datakiln.grid.channel import EXPRESSION_COORDINATES, Channels
from datakiln.grid.leaks import Sampling, channels_with_labels, find_leaks, steps_with_labels
from datakiln.grid.legacy import Conventions, conventions_of
from datakiln.grid.names import USUAL_NAMES, folded
from datakiln.grid.normalizer import Fit, climatology_shape
from datakiln.grid.plan.catalog import files_text
from datakiln.grid.plan.draft import channel_named, deciding, draft_fit, normalizer_file
from datakiln.grid.plan.loads import LoadRequest, LoadStages, find_files, names_in, plan_loads
from datakiln.grid.settings import GridRisk, GridSettings
from datakiln.grid.splits import Split, dates_text
from datakiln.grid.stages.fit import check_data, check_settings
from datakiln.grid.stages.index import patch_layout
from datakiln.grid.stages.options import (
    BlockInput,
    CheckOptions,
    CubeOptions,
    FitOptions,
    IndexOptions,
    ReportDetails,
    SavedFitOptions,
)
from datakiln.grid.stages.tiles import held_out_cells
from datakiln.grid.timeline import Integers, Timeline, steps_text

QUICKLY_BUILT_BYTES = 1e9
"""Sources up to this size are built in spite of findings, so that one refusal also names what only values show."""
FIT_BYTES_PER_THREAD = 2e8
CUBE_BYTES_PER_THREAD = 1.5e8
"""A thread of a cube holds a tile twice, as it was read and normalized, and one of its channels in float64."""

_DECIDED_BY_A_SAVED_FIT = (
    "columns",
    "norm_columns",
    "mask",
    "derived",
    "transform",
    "fill",
    "target_scale",
    "target_upper",
    "legacy",
    "time_step",
    "coordinate_channels",
)


@dataclass(frozen=True, eq=False)
class SplitSteps:
    """The time steps of one split's cube."""

    timeline: Timeline
    """It holds the split's own steps, those between them, and the earlier ones that their windows need."""
    own: Integers
    first_label: int
    """The position in the cube of the first step that lies in the split and has a whole window before it."""


def plan(dataset: Dataset[GridSettings]) -> list[Stage]:
    """Return the dataset's stages, each after those that it needs."""
    return DatasetPlan(dataset).stages()


class DatasetPlan:
    """A dataset whose settings were seen to suit its sources. A stage's options cover only its own steps."""

    def __init__(self, dataset: Dataset[GridSettings]) -> None:
        self._name, self._settings = dataset.name, dataset.settings
        settings, self._decided = dataset.settings, deciding(dataset, dataset.settings)
        self._coordinates = settings.coordinates.model_dump(exclude_none=True)
        self._conventions, self._sampling = (
            conventions_of(self._decided.legacy),
            Sampling(settings.leads, settings.forcings),
        )
        self._saved = self._decided if isinstance(self._decided, Fit) else None
        if self._saved and settings.normalizer:
            check_settings(
                self._saved, _saved_settings(settings), self._coordinates, str(normalizer_file(settings.normalizer))
            )
        request = self._request()
        self._files = find_files(request)
        self._loads = plan_loads(dataset, request, self._files)
        self._channels = Channels(self._loads.channels, self._decided.derived, request.time_step, self._coordinates)
        self._holdout = tuple((box.latitude, box.longitude) for box in settings.holdout or ())
        self._allowed = get_args(GridRisk) if self._decided.legacy else settings.allow
        self._findings = Findings(self._allowed)
        # The channels and axes of a normalizer that another dataset publishes are not known before the jobs run.
        self._fit = self._saved if settings.normalizer else draft_fit(settings, self._channels, self._loads.grid)
        self._check()
        sources = "the dataset" if settings.sources else files_text(self._files["source"])
        self._own_steps = partial(own_steps, self._loads.timeline, sources=sources)
        self._cubes = {
            name: split_steps(
                self._loads.timeline, split, name, sources, settings.window, settings.leads, self._conventions
            )
            for name, split in settings.all_splits.items()
        }
        timelines = [self._channels.with_lagged_steps(cube.timeline) for cube in self._cubes.values()]
        self._all_steps = self._loads.timeline.holding(
            range(min(own.start for own in timelines), max(own.stop for own in timelines))
        )
        self._load_stages = LoadStages(self._loads.sources, self._files, timelines)

    def stages(self) -> list[Stage]:
        """Return the stages, each after those that it needs."""
        fit = self._saved_fit_stage() if self._settings.normalizer else self._fit_stage()
        names = {
            name: file for split in self._cubes for name, file in self._published(split, files.SCALERS_FILE).items()
        }
        scalers = Stage(
            "scalers", needs=(fit,), publishes=names, libraries=("scikit-learn",), product="scikit-learn scalers"
        )
        cubes = [self._cube_stage(split, fit) for split in self._cubes]
        report = Stage("report", ReportDetails(self._loads.channels, self._loads.coverage))
        of_splits = [stage for cube in cubes for stage in (cube, self._index_stage(cube))]
        return [*self._load_stages.stages, fit, *of_splits, self._check_stage(fit, cubes), scalers, report]

    def _request(self) -> LoadRequest:
        settings = self._settings
        named = [
            *(settings.columns or ()),
            *settings.targets,
            *filter(None, [settings.mask]),
            *(self._saved.channels if self._saved else ()),
        ]
        named += [name for text in self._decided.derived.values() for name in names_in(text)]
        usual = (name for names in USUAL_NAMES.values() for name in names)
        others = set(
            map(folded, [*EXPRESSION_COORDINATES, *usual, *self._decided.derived, *self._coordinates.values()])
        )
        loaded = tuple(
            sorted(
                {name.strip() for name in named if folded(name) not in others - {"hour"} or name in settings.targets}
            )
        )
        # A saved normalizer's `derived` may need other channels than `columns` names.
        is_whole_list = settings.columns is not None and not settings.normalizer
        return LoadRequest(
            settings.all_sources,
            self._decided.time_step,
            settings.grid,
            self._saved.grid if self._saved else None,
            self._conventions,
            used=loaded if is_whole_list else None,
            named=loaded,
            chooses_channels=settings.columns is not None or settings.normalizer is not None,
        )

    def _check(self) -> None:
        """Refuse what is wrong with the settings, and gather the findings that need no values."""
        settings, fit, findings, timeline = self._settings, self._fit, self._findings, self._loads.timeline
        for problem, allow in self._loads.problems:
            findings.add(problem, allow=allow)
        dates = [
            end
            for split in settings.all_splits.values()
            for end in timeline.steps_at(timeline.seconds_between(split.dates)).tolist()
        ]
        find_overlaps(
            settings.all_splits,
            timeline if timeline.steps else timeline.holding(range(min(dates), max(dates))[: files.MAX_STEPS]),
            findings,
        )
        if self._saved:
            check_data(self._saved, self._saved_options())
        if fit:
            held_out_cells(self._holdout, fit.grid)
            patch_layout(self._index_options("train"), fit.grid)
            for name in settings.forcings:
                channel_named(self._channels, fit.channels, "forcings", name)
        if fit and not self._saved:
            find_leaks(
                self._channels, fit.measured[: -fit.target_count], fit.targets, self._sampling, timeline, findings
            )
        for name in channels_with_labels(self._channels, settings.targets) if self._holdout else ():
            if any(
                self._channels.find(own) == self._channels.find(name) and how == "anomaly"
                for own, how in self._decided.transform.items()
            ):
                raise DataError(
                    f"`{name}` cannot be an `anomaly` with `holdout`: the climatology of the held-out cells would need "
                    "their labels.\nRemove either."
                )
        if findings.problems:
            size = sum(
                state.size for sources in self._files.values() for source in sources for state in source.states()
            )
            if size > QUICKLY_BUILT_BYTES or not all(allow for _, allow in findings.problems):
                findings.refuse()

    def _fit_stage(self) -> Stage:
        split, steps = self._settings.all_splits["train"], self._cubes["train"].own
        if self._conventions.earliest_year is not None:
            steps = self._own_steps(Split((self._conventions.fit_dates(split.dates, self._settings.window),)), "train")
        timeline = self._loads.timeline.holding(range(int(steps[0]), int(steps[-1]) + 1))
        assert self._fit is not None
        draft = replace(self._fit, period=(timeline.text(timeline.start), timeline.text(timeline.stop - 1)))
        options = FitOptions(self._input(timeline, "train"), steps, draft, has_tendencies=bool(self._settings.leads))
        return replace(
            self._reading("fit", options, timeline, FIT_BYTES_PER_THREAD), publishes=self._normalizer_files()
        )

    def _saved_fit_stage(self) -> Stage:
        assert self._settings.normalizer is not None
        file, names = normalizer_file(self._settings.normalizer), self._normalizer_files()
        return Stage(
            "fit", self._saved_options(), publishes=names, borrowed=(file, file.with_suffix(".npz"))[: len(names)]
        )

    def _saved_options(self) -> SavedFitOptions:
        return SavedFitOptions(
            self._loads.grid, self._loads.channels, self._coordinates, _saved_settings(self._settings)
        )

    def _normalizer_files(self) -> dict[str, str]:
        decided = self._decided
        has_maps = (
            decided.mask
            or "anomaly" in decided.transform.values()
            or any("climatology" in how for how in decided.fill.values())
        )
        return {name: name for name in (files.NORMALIZER_FILE, files.NORMALIZER_MAPS_FILE)[: 2 if has_maps else 1]}

    def _cube_stage(self, split: str, fit: Stage) -> Stage:
        cube, last = self._cubes[split], self._loads.timeline.stop - 1
        options = CubeOptions(
            self._input(cube.timeline, split),
            cube.own,
            cube.first_label,
            is_time_first=self._settings.patch == "whole",
            last_with_data=last if cube.timeline.stop - 1 > last else None,
        )
        stage = self._reading("cube", options, cube.timeline, CUBE_BYTES_PER_THREAD)
        has_kept = any(channel.is_kept for channel in self._loads.channels)
        names = [files.CUBE_FILE, *[files.FILLED_FILE] * bool(self._decided.fill), *[files.KEPT_FILE] * has_kept]
        return replace(stage, split=split, needs=(*stage.needs, fit), publishes=self._published(split, *names))

    def _reading(self, name: str, options: object, timeline: Timeline, bytes_per_thread: float) -> Stage:
        """Return a stage that reads the blocks of a timeline's steps."""
        grid = self._fit.grid if self._fit else self._loads.grid
        shape = (*grid.shape, len(timeline.steps), len(self._fit.channels if self._fit else self._channels.by_name))
        files.check_size(*shape)
        means = sum(how == "anomaly" for how in self._decided.transform.values()) + len(self._decided.fill)
        held = 12 * means * math.prod(climatology_shape(timeline.step)) * grid.size
        read = self._channels.with_lagged_steps(timeline)
        return Stage(
            name,
            options,
            needs=self._load_stages.needs(read),
            reads=self._load_stages.reads(read, "json", "block", "texts"),
            cost=lambda work: Cost.of(
                memory=held + (bytes_per_thread + 40 * grid.size) * work.threads, traffic=16 * math.prod(shape)
            ),
        )

    def _input(self, timeline: Timeline, split: str) -> BlockInput:
        targets, hidden = self._settings.targets, dict[str, Integers]()
        if split == "train" and not self._decided.legacy:
            others = steps_of_other_splits(self._settings.all_splits, self._loads.timeline)
            read = self._channels.with_lagged_steps(timeline)
            for name, steps in steps_with_labels(self._channels, targets, others, timeline).items():
                if len(inside := steps[(steps >= read.start) & (steps < read.stop)]):
                    hidden[name] = inside
        held_out = channels_with_labels(self._channels, targets) if self._holdout else frozenset()
        return BlockInput(
            self._loads.grid, timeline, self._loads.channels, self._coordinates, self._holdout, held_out, hidden
        )

    def _index_stage(self, cube: Stage) -> Stage:
        options = self._index_options(str(cube.split))
        return Stage(
            "index",
            options,
            cube.split,
            needs=(cube,),
            reads={cube.label: (files.AXES_FILE, files.COVERAGE_FILE)},
            publishes=self._published(str(cube.split), files.INDEX_FILE, files.META_FILE),
            cost=partial(_index_cost, options),
        )

    def _index_options(self, split: str) -> IndexOptions:
        """A default that is spelled out gives the same options, and so one key."""
        settings = self._settings
        patch = (settings.patch, settings.patch) if isinstance(settings.patch, int) else settings.patch
        is_default_stride = patch != "whole" and all(settings.stride == max(1, side // 2) for side in patch)
        return IndexOptions(
            window=settings.window,
            patch=None if patch == "whole" else patch,
            stride=None if is_default_stride else settings.stride,
            add_history_target=settings.add_history_target,
            min_label_fraction=settings.min_label_fraction if split == "train" else None,
            by_labels=split == "train",
            leads=settings.leads,
            wrap=settings.wrap,
            target_is_list=not isinstance(settings.target, str),
            forcings=tuple(self._channels.coordinate(name) or name.strip() for name in settings.forcings),
        )

    def _check_stage(self, fit: Stage, cubes: Sequence[Stage]) -> Stage:
        options = CheckOptions(
            self._loads.channels,
            self._coordinates,
            self._all_steps,
            tuple(self._allowed),
            tuple(self._findings.problems),
            saved_sampling=self._sampling if self._settings.normalizer else None,
        )
        reads = {cube.label: (files.EMPTY_CHANNELS_FILE,) for cube in cubes}
        needs = (*self._load_stages.needs(self._all_steps), fit, *cubes)
        return Stage("check", options, needs=needs, reads=reads | self._load_stages.reads(self._all_steps, "counts"))

    def _published(self, split: str, *names: str) -> dict[str, str]:
        stem = files.stem_of(split, *self._settings.all_splits[split].dates, self._name)
        return {stem + files.SUFFIXES[name]: name for name in names}


def _saved_settings(settings: GridSettings) -> dict[str, Any]:
    """Return those of the settings that a saved normalizer decides, as far as the config gives them."""
    given = {key: getattr(settings, key) for key in _DECIDED_BY_A_SAVED_FIT if key in settings.model_fields_set}
    given = {key: value for key, value in given.items() if value not in (None, {}) or key == "target_upper"}
    return (
        given
        | {"target": settings.targets}
        | ({"scaler": settings.scalers} if "scaler" in settings.model_fields_set else {})
    )


def _index_cost(options: IndexOptions, work: Workload) -> Cost:
    cubes = sum((folder / files.CUBE_FILE).stat().st_size for folder in work.inputs.values())
    stride = options.stride or max(1, min(options.patch or [100]) // 2)
    return Cost.of(memory=cubes / 200 + cubes / 4 / stride**2, traffic=cubes / stride**2)


def own_steps(data: Timeline, split: Split, name: str, sources: str) -> Integers:
    """Return a split's steps among those that have data. It is an error if there are none."""
    if not len(steps := data.steps_in(split, name)):
        raise DataError(f"`{name}` needs {dates_text(split.dates)}, and {sources} runs from {data}.\nCorrect `splits`.")
    return steps


def split_steps(
    data: Timeline, split: Split, name: str, sources: str, window: int, leads: tuple[int, ...], conventions: Conventions
) -> SplitSteps:
    """Return the steps of a split's cube, and warn if the data lacks some that the split asks for.

    `data` holds the dataset's steps, and a message calls its sources `sources`.
    """
    history = window - 1 + min(leads, default=0)
    if conventions.earliest_year is not None:
        own = own_steps(data, Split((conventions.label_dates(split.dates),)), name, sources)
        seen = own_steps(data, Split((conventions.fit_dates(split.dates, window),)), name, sources)
        return SplitSteps(
            data.holding(range(seen[0], seen[-1] + 1)), own, int(min(max(own[0] - seen[0], history), len(seen)))
        )
    # A split that ends long after the data is cut to it. One that ends within a forecast's reach asks for
    # that forecast.
    first, stop = data.steps_at(data.seconds_between(split.dates)).tolist()
    future = max(leads, default=0) if name != "train" else 0
    if stop <= data.stop + future or first >= data.stop:
        data = data.holding(range(data.start, data.stop + future)) if first < data.stop + future else data
    own = own_steps(data, split, name, sources)
    _warn_if_cut_short(data, own, split, name)
    steps = range(max(int(own[0]) - history, data.start), int(own[-1]) + 1)
    # Training data has to begin somewhere, but any other split is expected to give a map for each of its steps.
    if name != "train" and own[0] < steps.start + history < steps.stop:
        first_label, first_step = data.texts([steps[history], steps[0]])
        warn(
            f"{name}: the first step with a whole `window` is {first_label}, as the source begins at {first_step}. "
            "Add earlier steps to the source to predict those before it."
        )
    return SplitSteps(data.holding(steps), own, min(history, len(steps)))


def find_overlaps(splits: Mapping[str, Split], timeline: Timeline, findings: Findings) -> None:
    """Add a finding for each pair of splits that share some of a timeline's steps."""
    steps = {name: timeline.steps_in(split, name) for name, split in splits.items()}
    for one, other in itertools.combinations(steps, 2):
        if len(shared := np.intersect1d(steps[one], steps[other])):
            findings.add(
                f"the splits `{one}` and `{other}` overlap in {steps_text(timeline, shared)}, so they share labels.\n"
                "Correct `splits`.",
                allow="overlapping_splits",
            )


def steps_of_other_splits(splits: Mapping[str, Split], timeline: Timeline) -> Integers:
    """Return those of a timeline's steps that lie in some split, and not in `train`."""
    steps = {name: timeline.steps_in(split, name) for name, split in splits.items()}
    return np.setdiff1d(np.concatenate(list(steps.values())), steps["train"])


def _warn_if_cut_short(data: Timeline, own: Integers, split: Split, name: str) -> None:
    """An end that is a year is met by any step of that year, and likewise a month or a day."""
    first, last = (data.steps_at(data.seconds_between((end, end))).tolist() for end in split.dates)
    if data.start >= max(first[1], first[0] + 1) or data.stop <= min(last[0], last[1] - 1):
        warn(f"{name}: of {dates_text(split.dates)}, there is data only from {' to '.join(data.texts(own[[0, -1]]))}.")
