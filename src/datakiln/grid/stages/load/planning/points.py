"""Planning a source of scattered points. Which point goes where is left to the jobs; only the years are known here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datakiln.core.errors import DataError
from datakiln.grid.format import TimeStep
from datakiln.grid.stages.load.blocks import UNDATED
from datakiln.grid.stages.load.options import Timing
from datakiln.grid.stages.load.planning.channels import SourceChannel
from datakiln.grid.stages.load.planning.loads import PlannedPart
from datakiln.grid.stages.load.planning.parts import period_names, point_parts
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.records import Holding, dated_records, holdings_of, placement_of
from datakiln.grid.stages.load.planning.times.timetable import HELD_PERIODS, check_precision, longer_step
from datakiln.grid.timeline import Integers, Timeline


@dataclass(frozen=True, eq=False)
class PointTimes:
    """When a source's points lie, and the parts that follow from that."""

    timing: Timing
    timeline: Timeline
    """That of the blocks."""
    steps: Integers
    """Those that have points. Of a day's steps it may list only the first and the last."""
    parts: list[PlannedPart]


def point_times(source: CatalogedSource, channels: Sequence[SourceChannel], step: TimeStep) -> PointTimes:
    """Find the steps that have points, and divide the files into parts. `step` is the dataset's."""
    holdings = sorted({each.file: each for channel in channels for each in _whole_in_one_file(source, channel)}.items())
    named = {number: each.times.stamps[0] for number, each in holdings if each.times and _is_named(source, number)}
    if source.settings.time == "static" or not any(each.times for _, each in holdings):
        parts = point_parts(source, {number: [UNDATED] for number, _ in holdings}, {})
        return PointTimes("static", Timeline("year"), np.zeros(1, np.int64), parts)
    is_climatology = source.settings.time == "climatology"
    own_step = longer_step(step, "month" if is_climatology else HELD_PERIODS.get(source.settings.time))
    records = dated_records(source, channels[0].name, [each for _, each in holdings], own_step)
    check_precision(source, records.precision, own_step)
    timeline = Timeline(own_step, records.calendar)
    steps = timeline.steps_at(records.times.middle)
    periods_of: dict[int, set[str]] = {}
    names = [UNDATED] * len(steps) if is_climatology else period_names(timeline, steps, by_month=False)
    for number, name in zip(records.files.tolist(), names, strict=True):
        periods_of.setdefault(number, set()).add(name)
    timing: Timing = "climatology" if is_climatology else "points"
    return PointTimes(timing, timeline, np.unique(steps), point_parts(source, periods_of, named))


def _whole_in_one_file(source: CatalogedSource, channel: SourceChannel) -> list[Holding]:
    """Return the files that have all of a channel's variables. Points of different files cannot be paired."""
    first, *others = (holdings_of(source, placement_of(source, operand)) for operand in channel.operands)
    files = set.intersection({each.file for each in first}, *({each.file for each in own} for own in others))
    if lacking := [each.file for each in first if each.file not in files]:
        listed = " and ".join(f"`{operand.name}`" for operand in channel.operands)
        raise DataError(
            f"{source.files[lacking[0]].path} does not have all of {listed}, which make `{channel.name}`.\n"
            "Leave that file out of the path, or make it a source of its own."
        )
    return first


def _is_named(source: CatalogedSource, number: int) -> bool:
    file = source.files[number]
    return bool(file.date) and all(times is None or times.count <= 1 for times in file.times)
