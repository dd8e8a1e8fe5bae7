"""The dataset's own time axis: its calendar, its first and last step, and what each source covers of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.grid.format import TimeStep
from datakiln.grid.stages.load.options import ChannelRecipe
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.records import check_one_calendar
from datakiln.grid.timeline import Integers, Timeline


@dataclass(frozen=True, eq=False)
class ChannelSteps:
    """A channel, and the time steps for which it has records."""

    source: CatalogedSource
    recipe: ChannelRecipe
    steps: Integers
    """Those steps of the channel's blocks that have records."""


def dataset_timeline(channels: Sequence[ChannelSteps], step: TimeStep) -> Timeline:
    """Return the timeline in the calendar of the sources whose days count, which must all have the same."""
    calendars = {
        each.recipe.calendar: f"`{each.source.name or each.recipe.name}`"
        for each in channels
        if each.recipe.timing in ("dated", "points") and each.recipe.time_step not in ("month", "year")
    }
    check_one_calendar(calendars, step)
    return Timeline(step, next(iter(calendars), "standard"))


def covered_runs(channels: Iterable[ChannelSteps], timeline: Timeline) -> tuple[tuple[int, int], ...]:
    """Return the runs of the dataset's steps, [start, stop), at which any of the channels has dated records."""
    edges = [np.empty((0, 2), np.int64)]
    for channel in (each for each in channels if each.recipe.timing in ("dated", "points")):
        own = Timeline(channel.recipe.time_step, timeline.calendar)
        edges.append(timeline.steps_at(own.starts(channel.steps[:, None] + [0, 1])))
    starts, stops = np.unique(np.concatenate(edges), axis=0).T
    reached = np.maximum.accumulate(stops)
    begins_a_run = np.append(True, starts[1:] > reached[:-1])[: len(starts)]
    return tuple(zip(starts[begins_a_run].tolist(), reached[np.roll(begins_a_run, -1)].tolist(), strict=True))


def warn_of_disjoint_periods(channels: Sequence[ChannelSteps], timeline: Timeline) -> None:
    """Warn if one source ends before another begins, since the fit can only say that a channel has no value."""
    periods = {}
    for source in dict.fromkeys(each.source for each in channels if not each.source.settings.optional):
        if runs := covered_runs((each for each in channels if each.source is source), timeline):
            periods[source.name] = runs[0][0], runs[-1][1] - 1
    if not periods:
        return
    early, late = min(periods, key=lambda name: periods[name][1]), max(periods, key=lambda name: periods[name][0])
    if periods[early][1] < periods[late][0]:
        one, other = (f"`{name}` covers {' to '.join(timeline.texts(periods[name]))}" for name in (early, late))
        warn(
            f"{one}, and {other}, so no step has both. Add the files that are absent, or set `time: climatology` or "
            "`time: static` on a source that holds for other years too."
        )


def dataset_span(channels: Sequence[ChannelSteps], timeline: Timeline) -> tuple[int, int]:
    """Return the first step and the one after the last: of the dated grids, or else the points, or else the series."""
    grids = [each for each in channels if each.recipe.grid is not None]
    points = [each for each in channels if each.recipe.timing == "points"]
    for deciding in (grids, points, channels):
        if runs := covered_runs(deciding, timeline):
            return runs[0][0], runs[-1][1]
    raise DataError(
        f"no source has dated records, so there are no time steps: {channels[0].source.files_text} is static or a "
        "climatology.\nAdd a source with dates. If the files have a time, name it with `coordinates: {time: ...}`; "
        "if their names give it, write the path as in `sst_{year}{month}.nc`."
    )
