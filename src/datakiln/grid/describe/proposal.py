"""The datasets that `datakiln init` proposes. Each guess says so in its comment."""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datakiln.core.description import Suggestion
from datakiln.core.description.globs import glob_for
from datakiln.core.errors import DataError, warn
from datakiln.core.sources import find_sources
from datakiln.grid.describe.grouping import group_products, overlaps, proposed_grid
from datakiln.grid.describe.products import (
    STEP_SECONDS,
    NamedFile,
    Product,
    is_measurement,
    named_files,
    pattern_of,
    products_of,
)
from datakiln.grid.describe.proposed_source import (
    LIKELY_TARGETS,
    ProposedSource,
    likely_target,
    listed,
    usable_variables,
)
from datakiln.grid.format import TimeStep
from datakiln.grid.grid import Grid
from datakiln.grid.names import folded
from datakiln.grid.plan.grids import dataset_grid
from datakiln.grid.plan.variables import SourceChannel
from datakiln.grid.source_settings import GridChoice
from datakiln.grid.timeline import Timeline, steps_text

USUAL_PATCH = 18
USUAL_WINDOWS: dict[TimeStep, int] = {"day": 7, "month": 13, "year": 3}
USUAL_WINDOW_OF_HOURS = 4
WINDOW_OF_A_FORECAST = 2
LONGEST_SOURCE_NAME = 24
LAND_SHARES = (0.02, 0.95)
"""A map that lacks a share of its cells between these is taken to lack the land."""

_SEA_NAMES = re.compile(r"sst|sss|^tos|^sos|sal|sea|thetao", re.IGNORECASE)
_WEATHER_NAMES = {"t2m", "2t", "u10", "10u", "msl", "z", "2m_temperature", "geopotential"}


def propose_datasets(arguments: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Return the arguments and the settings of each grid dataset that the arguments make."""
    patterns = {argument: pattern for argument in arguments if (pattern := pattern_of(argument))}
    with tempfile.TemporaryDirectory() as scratch:
        files: dict[Path, NamedFile] = {}
        for argument, pattern in patterns.items():
            for named in named_files(pattern, argument, Path(scratch), stations_as_points=len(patterns) > 1):
                files.setdefault(named.path.absolute(), named)
        products = products_of(list(files.values()))
        groups, left_out = group_products([product for product in products if _has_channels(product)])
        datasets = [(_arguments_of(group), _dataset_settings(group, patterns, Path(scratch))) for group in groups]
    for first, *_ in groups[1:]:
        if not any(overlaps(first, group) for group in groups if first not in group):
            warn(
                f"{first} shares no time and place with the other sources, so it makes a dataset of its own. If its "
                "year stands for every year, move it there with `time: climatology`."
            )
    for product in [*left_out, *(product for product in products if not _has_channels(product))]:
        if not datasets:
            raise DataError(_why_left_out(product))
        warn(f"{_why_left_out(product).splitlines()[0]} It is left out of the config.")
    if datasets:  # The arguments that were left out, or that repeat others' files, are for no other kind either.
        datasets[0][0].extend(patterns.keys() - {argument for own, _ in datasets for argument in own})
    return datasets


def _dataset_settings(products: Sequence[Product], patterns: Mapping[Path, Path], cache: Path) -> list[Suggestion]:
    step, by_name = _time_step(products), _named(products)
    is_forecast = len(products) == 1 and _is_reanalysis(products[0])
    variables = {
        name: usable_variables(own, among_others=len(products) > 1, keeps_levels=is_forecast)
        for name, own in by_name.items()
    }
    uses = Counter(folded(variable) for own in variables.values() for variable in own)
    sources = {}
    for name, product in by_name.items():
        channels = {
            f"{name}_{variable}" if uses[folded(variable)] > 1 else variable: variable for variable in variables[name]
        }
        sources[name] = ProposedSource(product, channels, step, cache, keeps_levels=is_forecast)
    choice = proposed_grid(by_name)
    places = {
        replace(source.catalog, name=name): [source.product.place]
        for name, source in sources.items()
        if isinstance(source.product.place, Grid)
    }
    grid = dataset_grid(GridChoice.model_validate(choice) if choice else None, places, None)
    labels, target = _target(sources.values())
    settings = _source_settings(sources, patterns, step, choice)
    if len(products) > 1 and (mask := _mask(sources.values(), labels, target)):
        settings.append(Suggestion("mask", mask, "a guess: cells where it has no value are land"))
    timeline = Timeline(step, next(product for product in products if product.is_dated).times[0].calendar)
    complete, labelled = _usable_steps(list(sources.values()), labels, target, timeline)
    is_forecast = is_forecast and len(labelled & {step + 1 for step in complete}) > 1
    if is_forecast:  # A step without neighbours is neither a label nor an input.
        labelled = {step for step in labelled if step - 1 in complete or step + 1 in labelled}
    splits = _splits(timeline, sorted(labelled), needs_a_step_before=is_forecast)
    window = _window(timeline, splits, complete, labelled, is_forecast=is_forecast)
    settings += [
        Suggestion("target", target.name, "a guess: name the channel to predict"),
        *[Suggestion("lead", 1, "a guess: forecast the next step")] * is_forecast,
        Suggestion("splits", {name: dates for name, (dates, _) in splits.items()}, "first and last date"),
        Suggestion("window", window, "time steps in a sample"),
        Suggestion("coordinate_channels", "none", "or `values`, for channels of the date and the place"),
    ]
    if is_forecast:
        return [*settings, Suggestion("patch", "whole", "or the cells along a sample's side")]
    patch = Suggestion("patch", min(USUAL_PATCH, max(1, min(grid.shape) // 2)), "cells along its side")
    return [*settings, patch, *[Suggestion("wrap", True, "patches cross the longitude seam")] * grid.is_full_circle]


def _source_settings(
    sources: Mapping[str, ProposedSource], patterns: Mapping[Path, Path], step: TimeStep, grid: object
) -> list[Suggestion]:
    """Return `source` for one product that is on its grid and step already, and otherwise `sources`."""
    first = next(iter(sources.values()))
    if len(sources) == 1 and not (grid or first.product.pattern or first.settings):
        columns = Suggestion("columns", list(first.variables), f"the channels{_variables_comment(first)}")
        return [_path_setting("source", first.product, patterns), Suggestion("time_step", step), columns]
    blocks = []
    for name, source in sources.items():
        variables = (
            list(source.variables) if list(source.variables) == list(source.variables.values()) else source.variables
        )
        own = [
            _path_setting("path", source.product, patterns),
            Suggestion("variables", variables, _variables_comment(source).removeprefix("; ")),
        ]
        own += [Suggestion("points", True, "its observations are on no grid")] * source.product.is_points
        blocks.append(Suggestion(name, [*own, *source.settings.values()]))
    settings = [Suggestion("sources", blocks), Suggestion("time_step", step, "a guess")]
    return settings + [Suggestion("grid", grid, "a guess: `like` a source, or a `resolution` in degrees")] * bool(grid)


def _variables_comment(source: ProposedSource) -> str:
    """Say what each variable's values are, and which are left out, as in "; total: tp; plain: t2m; left out: sp"."""
    names: dict[str, dict[str, None]] = {}
    for channel in source.channels:
        names.setdefault(channel.quantity, {})[channel.variables[0].name] = None
    names["left out"] = {
        field.name: None for field in source.product.variables.values() if field.name not in source.variables.values()
    }
    return "".join(f"; {kind}: {listed(list(own))}" for kind, own in names.items() if own)


def _time_step(products: Sequence[Product]) -> TimeStep:
    """Return the longest step among the dated grids; a month rather than a year, unless all are yearly."""
    dated = [product for product in products if product.is_dated]
    steps = [product.own_step for product in dated if isinstance(product.place, Grid)]
    if steps and set(steps) == {"year"}:
        return "year"
    # Ship tracks are too sparse for days, and monthly products too coarse, where there are months enough to choose.
    wants_months = any(
        own.is_points or own.role == "climatology" or (own.is_dated and own.own_step == "month") for own in products
    )
    has_months = len(set.intersection(*(product.months for product in dated))) >= 3
    if not steps or len({product.times[0].calendar for product in dated}) > 1 or (wants_months and has_months):
        return "month"
    return max((step for step in steps if step != "year"), key=STEP_SECONDS.__getitem__)


def _is_reanalysis(product: Product) -> bool:
    if product.files[0].is_table or product.is_points:
        return False
    return STEP_SECONDS[product.own_step] < STEP_SECONDS["day"] or not _WEATHER_NAMES.isdisjoint(product.variables)


def _target(sources: Iterable[ProposedSource]) -> tuple[ProposedSource, SourceChannel]:
    """Return a channel of points if there are any, else one with a likely name, else the last source's main one."""
    choices = []
    for position, source in enumerate(source for source in sources if source.product.is_dated and source.product.place):
        dated = [
            channel for channel in source.channels if channel.variables[0].in_files[0].times or source.product.pattern
        ] or source.channels
        field = likely_target([channel.variables[0].field for channel in dated], source.product)
        has_likely_name = any(likely in folded(field.name) for likely in LIKELY_TARGETS)
        channel = next(channel for channel in dated if channel.variables[0].field is field)
        choices.append(((is_measurement(field), source.product.is_points, has_likely_name, position), source, channel))
    (is_usable, *_), source, channel = max(choices, key=lambda choice: choice[0])
    if not is_usable:
        raise DataError(
            f"{source.product} holds only identifiers, coordinates, flags or masks, such as `{channel.name}`, and so "
            "nothing that looks like a target.\nGive `init` the files of the target too, or write the config by hand."
        )
    return source, channel


def _mask(sources: Iterable[ProposedSource], labels: ProposedSource, target: SourceChannel) -> str | None:
    """Return a channel that lacks the land, judging by one map of each source, if the target lies at sea."""

    def sea_of(source: ProposedSource, channel: SourceChannel) -> NDArray[np.bool_] | None:
        observed = ~np.isnan(source.first_map(channel))
        return observed if LAND_SHARES[0] < 1 - observed.mean() < LAND_SHARES[1] else None

    if not labels.product.is_points:
        is_aloft = any("lev" in dimension for dimension in target.variables[0].choice)
        return None if is_aloft or sea_of(labels, target) is None else target.name
    found = target.variables[0].in_files[0]
    points = next(batch for batch in labels.points(found.file, found.field) if len(batch.latitude))
    for source in sorted(sources, key=lambda source: not _SEA_NAMES.search(source.channels[0].name)):
        grid = source.channels[0].variables[0].field.place
        if isinstance(grid, Grid) and (sea := sea_of(source, source.channels[0])) is not None:
            cells = (
                grid.cells_containing(points.latitude, points.longitude)
                if grid.states_its_corners
                else np.zeros(0, int)
            )
            if not (cells >= 0).any() or sea.ravel()[cells[cells >= 0]].mean() > 0.5:
                return source.channels[0].name
    return None


def _usable_steps(
    sources: Sequence[ProposedSource], labels: ProposedSource, target: SourceChannel, timeline: Timeline
) -> tuple[set[int], set[int]]:
    """Return the steps that all sources but points have, and those of them that have labels.

    Say what that leaves out.
    """
    dated = {source: steps for source in sources if (steps := source.steps(timeline)) is not None}
    of_points = set[int]().union(*(steps for source, steps in dated.items() if source.product.is_points))
    needed = [steps for source, steps in dated.items() if not source.product.is_points]
    has_grid = any(isinstance(source.product.place, Grid) for source in dated)
    complete = set.intersection(*needed, *([] if has_grid else [of_points]))
    if not (labelled := complete & labels.steps_with_values(target, timeline)):
        products = " and ".join(str(source.product) for source in dated)
        raise DataError(
            f"The variables of {products} have no time step with values in common.\n"
            "Give `init` more times, or files of one period."
        )
    for source, steps in dated.items():
        if source.product.place and (
            unused := sorted(step for step in steps if not min(labelled) <= step <= max(labelled))
        ):
            warn(
                f"{source.product}: the splits leave out {steps_text(timeline, np.array(unused))}, which lack "
                "labels or other sources."
            )
    return complete, labelled


def _splits(
    timeline: Timeline, steps: Sequence[int], *, needs_a_step_before: bool
) -> dict[str, tuple[list[int | str], set[int]]]:
    """Divide ascending steps by years or, if those are too few, by months or days. Return each split's dates and steps.

    About a tenth goes to each of `valid` and `test`.
    """
    units: list[TimeStep] = ["year", "month", "day"]
    for unit in units[: units.index(timeline.step) + 1 if timeline.step in units else None]:
        periods = Timeline(unit, timeline.calendar)
        own = periods.steps_at(timeline.starts(steps))
        distinct = np.unique(own)
        if len(distinct) > 2:
            break
    names = ["train", "valid", "test"] if len(distinct) > 2 else ["train", "test"][: len(distinct)]
    held = max(1, len(distinct) // 10)
    if needs_a_step_before and np.count_nonzero(own <= distinct[-1 - held * (len(names) - 1)]) < 2:
        names = ["train", "test"][: len(names) - 1]
    cuts = [0, *(len(distinct) - held * later for later in reversed(range(len(names))))]
    splits = {}
    for name, (start, stop) in zip(names, pairwise(cuts), strict=True):
        ends = distinct[[start, stop - 1]]
        inside = np.array(steps)[(own >= ends[0]) & (own <= ends[1])]
        splits[name] = (ends.tolist() if unit == "year" else list[int | str](periods.texts(ends))), set(inside.tolist())
    return splits


def _window(
    timeline: Timeline,
    splits: Mapping[str, tuple[object, set[int]]],
    complete: set[int],
    labelled: set[int],
    *,
    is_forecast: bool,
) -> int:
    """Return the usual window, or a shorter one where few steps are `complete`, so that every split has samples."""
    run_up_to: dict[int, int] = {}
    for step in sorted(complete):
        run_up_to[step] = run_up_to.get(step - 1, 0) + 1
    longest = min(max(run_up_to.get(step - is_forecast, 0) for step in steps) for _, steps in splits.values())
    in_train = sum(step <= max(splits["train"][1]) and step >= min(labelled) for step in complete)
    usual = WINDOW_OF_A_FORECAST if is_forecast else USUAL_WINDOWS.get(timeline.step, USUAL_WINDOW_OF_HOURS)
    return max(1, min(usual, in_train // 3, longest))


def _path_setting(key: str, product: Product, patterns: Mapping[Path, Path]) -> Suggestion:
    """Name a product's files as the user did if they can be, else by a glob, else in a list."""
    if product.pattern:
        return Suggestion(key, product.pattern, "a guess: the names date the files")
    paths, pattern = [named.path for named in product.files], patterns[product.files[0].argument]
    if {source.path for source in find_sources(pattern)} != set(paths):
        return Suggestion(key, paths[0] if len(paths) == 1 else glob_for(paths) or paths)
    is_packable = key == "source" and pattern != product.files[0].argument
    return Suggestion(key, pattern, "to pack the files instead, name their folder, with `kind: archive`" * is_packable)


def _named(products: Sequence[Product]) -> dict[str, Product]:
    """Name each source after the folder that it has to itself, or else after the first word of its file."""
    sources: dict[str, Product] = {}
    folders = Counter(product.files[0].path.absolute().parent for product in products)
    for product in products:
        path = product.files[0].path.absolute()
        has_folder = len(product.files) > 1 and folders[path.parent] == 1
        text = f"{path.parent.name if has_folder else ''} {path.name.partition('.')[0]} {next(iter(product.variables))}"
        stem = next(iter(re.findall(r"[a-z][a-z0-9]*", text.lower())), "source")[:LONGEST_SOURCE_NAME]
        names = [stem, *(f"{stem}_{number}" for number in range(2, len(products) + 1))]
        sources[next(name for name in names if name not in sources)] = product
    return sources


def _has_channels(product: Product) -> bool:
    return any(not field.problem for field in product.variables.values())


def _why_left_out(product: Product) -> str:
    """Return why a product makes no dataset, with the remedy on a second line."""
    if not _has_channels(product):
        problems = (field.problem for named in product.files for field in named.file.contents.fields)
        return next(
            filter(None, problems), f"{product} has no variable of numbers besides its coordinates.\nCheck the path."
        )
    problem = next((times.problem for times in product.times if times.problem), None)
    if problem and not product.role:
        return f"{product}: {problem}"
    beside = "give it to `init` together with a dated grid or points that it overlaps"
    if not (product.role or product.is_dated):
        return f"{product} has no times.\nIf it has dates, name them `time`."
    if product.place is None:
        return (
            f"{product} has no latitude and longitude, and no other source has data at its times.\n"
            f"If it is a series, {beside}. If it has places, name them `latitude` and `longitude`."
        )
    return (
        f"{product} has no dates, and no dated source has data in its region.\n"
        f"If it is {'static' if product.role == 'static' else 'a climatology'}, {beside}. If it "
        "has dates, name them `time`."
    )


def _arguments_of(products: Iterable[Product]) -> list[Path]:
    return list(dict.fromkeys(named.argument for product in products for named in product.files))
