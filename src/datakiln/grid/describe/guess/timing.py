"""Guessing a dataset's time step, splits and window, and how each of its sources is brought onto that step."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from datakiln.core.description import Suggestion
from datakiln.core.errors import DataError
from datakiln.grid.describe.guess.outline import files_text
from datakiln.grid.describe.guess.products import STEP_SECONDS, Product
from datakiln.grid.format import TimeStep
from datakiln.grid.timeline import DAY, Timeline, moment_text

USUAL_WINDOWS: dict[TimeStep, int] = {"day": 7, "month": 13, "year": 3}
USUAL_WINDOW_OF_HOURS = 4
USUAL_TIME_COVERAGE = 0.8
"""The default of `min_time_coverage`."""

_HOLDING_ROLES: dict[TimeStep, str] = {"year": "yearly", "month": "monthly", "day": "daily"}


@dataclass(frozen=True)
class SourceTiming:
    """The settings that put one product on a dataset's time step, and the steps that it then has."""

    settings: list[Suggestion]
    steps: set[int] | None
    """None if it holds at every step."""


def guess_time_step(products: Sequence[Product]) -> TimeStep:
    """Return the longest step among the dated grids; a month rather than a year, unless all are yearly."""
    dated = [each for each in products if each.is_dated]
    steps = [each.own_step for each in dated if each.places and not each.is_points]
    if steps and set(steps) == {"year"}:
        return "year"
    months = set.intersection(*(each.months for each in dated))
    # Ship tracks are too sparse for days, and monthly products too coarse, where there are months enough to choose.
    wants_months = any(
        each.is_points or each.role == "climatology" or (each.is_dated and each.own_step == "month")
        for each in products
    )
    if not steps or len({each.times[0].calendar for each in dated}) > 1 or (wants_months and len(months) >= 3):
        return "month"
    return max((step for step in steps if step != "year"), key=STEP_SECONDS.__getitem__)


def source_timing(product: Product, step: TimeStep) -> SourceTiming:
    """Return how a product is brought onto the step."""
    if not product.is_dated:
        return SourceTiming(_undated_settings(product, step), None)
    timeline = Timeline(step, product.times[0].calendar)
    steps = timeline.steps_at(product.moments)
    if product.is_points:
        return SourceTiming(
            [Suggestion("aggregate", "mean", "a guess, for the points in one cell and step")], set(steps.tolist())
        )
    settings, own = _overlap_settings(product), product.own_step
    if STEP_SECONDS[own] > STEP_SECONDS[step] and own in _HOLDING_ROLES:
        settings.append(Suggestion("time", _HOLDING_ROLES[own], f"a record holds for every step of its {own}"))
        periods = Timeline(own, timeline.calendar)
        held = periods.steps_at(product.moments)
        ends = timeline.steps_at(periods.starts(np.stack([held, held + 1], axis=1))).tolist()
        if len(np.unique(held)) < len(held):
            settings += [Suggestion("aggregate", "mean"), Suggestion("min_time_coverage", 0)]
        return SourceTiming(settings, {each for start, stop in ends for each in range(start, stop)})
    if len(np.unique(steps)) == len(steps):
        return SourceTiming(settings, set(steps.tolist()))
    settings.append(Suggestion("aggregate", "mean", f"a guess, for its several records in a {timeline.unit}; or sum"))
    steps, counts = np.unique(steps, return_counts=True)
    coverage = (
        counts * (product.record_seconds or product.spacing) / (timeline.starts(steps + 1) - timeline.starts(steps))
    )
    if np.median(coverage) < USUAL_TIME_COVERAGE:
        settings.append(Suggestion("min_time_coverage", 0, "a guess: its records cover only part of most steps"))
        return SourceTiming(settings, set(steps.tolist()))
    return SourceTiming(settings, set(steps[coverage >= USUAL_TIME_COVERAGE].tolist()))


def guess_splits(years: Sequence[int]) -> dict[str, list[int]]:
    """Divide ascending years in time order, with about a tenth of them for each of `valid` and `test`."""
    names = ["train", "valid", "test"] if len(years) > 2 else ["train", "test"][: len(years)]
    held = max(1, len(years) // 10)
    cuts = [0, *(len(years) - held * later for later in reversed(range(len(names))))]
    return {name: [years[start], years[stop - 1]] for name, (start, stop) in zip(names, pairwise(cuts), strict=True)}


def guess_window(timeline: Timeline, splits: dict[str, list[int]], complete: set[int], labelled: set[int]) -> int:
    """Return the usual window, or a shorter one where few steps are `complete`, so that every split has samples."""
    run_up_to: dict[int, int] = {}
    for step in sorted(complete):
        run_up_to[step] = run_up_to.get(step - 1, 0) + 1
    periods = [timeline.period(*years) for years in splits.values()]
    longest = min(max(run_up_to[step] for step in labelled if step in period) for period in periods)
    in_train = sum(step in periods[0] for step in complete)
    return max(1, min(USUAL_WINDOWS.get(timeline.step, USUAL_WINDOW_OF_HOURS), in_train // 3, longest))


def _undated_settings(product: Product, step: TimeStep) -> list[Suggestion]:
    if product.role == "static":
        return [Suggestion("time", "static", "a guess: its one map holds at every step")]
    settings = [Suggestion("time", "climatology", "a guess: its records repeat every year")]
    count = sum(file.times.count if file.times else 1 for file in product.files)
    if step == "year" or (step == "month" and count >= 360):
        settings.append(Suggestion("aggregate", "mean"))
    return settings


def _overlap_settings(product: Product) -> list[Suggestion]:
    """Return `overlap` if some variable has two records for one time. A series that repeats one is refused."""
    seen: Counter[tuple[str, int]] = Counter()
    for file in product.files:
        assert file.times is not None
        first_variable = file.variables[0].name if file.variables else ""
        own = [(first_variable, stamp) for stamp in file.times.stamps]
        if product.places is None and len(set(own)) < len(own):
            [((_, stamp), _)] = Counter(own).most_common(1)
            raise DataError(
                f"{files_text([file])} has several rows for {moment_text(file.times.calendar, stamp)}, and no column "
                "that is named as a latitude or a longitude usually is.\n"
                "Rename them to `latitude` and `longitude`, or write the config by hand, with `coordinates`."
            )
        seen.update(own)
    if repeated := [stamp for (_, stamp), count in seen.items() if count > 1]:
        when = moment_text(product.times[0].calendar, repeated[0] - repeated[0] % DAY)
        return [Suggestion("overlap", "last", f"a guess: {when} is there twice, and the later file wins")]
    return []
