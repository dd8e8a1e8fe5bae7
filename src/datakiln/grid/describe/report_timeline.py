"""The report's time line, on which the sources and the splits lie side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from datakiln.core.description.charts import COLORS, Chart
from datakiln.core.description.report import Picture
from datakiln.grid.read.split_files import date_of
from datakiln.grid.stages.options import ReportDetails
from datakiln.grid.timeline import HOUR, Timeline, seconds_of

SOURCE = "#5b6770"
BAR = 0.7
MOST_TICKS = 6
ROUND_INTERVALS = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)


def timeline_picture(metas: Mapping[str, Mapping[str, Any]], details: ReportDetails | None) -> Picture:
    """Draw a bar for each source, if they are known, and for each split. `metas` are the splits' metas."""
    some = next(iter(metas.values()))
    timeline = Timeline(some["time_step"], some["calendar"])
    starts = {split: _step_of(timeline, meta["times"][0]) for split, meta in metas.items()}
    coverage = details.coverage if details else {}
    timings = {channel.source or "source": channel.timing for channel in details.channels} if details else {}
    first, stop = min(starts.values()), max(starts[split] + len(meta["times"]) for split, meta in metas.items())
    # A source may run on for decades beside the splits, so only so much of it is shown.
    reach, ends = (stop - first) // 2 + 1, [step for runs in coverage.values() for run in runs for step in run]
    first, stop = max(first - reach, min([first, *ends])), min(stop + reach, max([stop, *ends]))

    names = [*(source or "source" for source in timings), *metas]
    margin = (stop - first) / 50
    chart = Chart((640, 24 * len(names)), (first - margin, stop + margin), (len(names) - 0.5, -0.5), left=130, right=36)
    chart.y_axis({row: f"{name:.18}" for row, name in enumerate(names)})

    def draw(row: int, runs: Any, color: str, alpha: float = 1) -> None:
        for begin, end in runs:
            if max(begin, first) < min(end, stop):
                chart.box((begin, end), (row - BAR / 2, row + BAR / 2), color, alpha)

    for row, (source, timing) in enumerate(timings.items()):
        if source in coverage:
            draw(row, coverage[source], SOURCE)
        else:
            draw(row, [(first, stop)], SOURCE, alpha=0.2)
            chart.text((first + stop) / 2, row, timing)
    for number, (split, meta) in enumerate(metas.items()):
        row, start, color = len(timings) + number, starts[split], COLORS[number % len(COLORS)]
        draw(row, [(start, start + meta["first_label"])], color, alpha=0.3)
        draw(row, [(start + meta["first_label"], start + len(meta["times"]))], color)
        draw(row, start + np.flatnonzero(np.diff(meta["absent"], prepend=False, append=False)).reshape(-1, 2), "black")
    chart.x_axis(dict(zip(*_ticks(timeline, first, stop), strict=True)))
    of_sources = "A source's bar is where it has records. " * bool(timings)
    return chart.picture(f"{of_sources}A split's pale steps are inputs only, and its black ones are gaps.")


def _step_of(timeline: Timeline, text: str) -> int:
    year, month, day, hour = date_of(text)
    return int(timeline.steps_at(seconds_of(timeline.calendar, year, month, day, hour * HOUR)))


def _ticks(timeline: Timeline, first: int, stop: int) -> tuple[list[int], list[str]]:
    """Return a few steps and their labels: starts of years or, on a shorter line, of months, days or steps."""
    for length in ("year", "month", "day", timeline.step):
        unit = Timeline(length, timeline.calendar)
        low, high = unit.steps_at([timeline.starts(first) - 1, timeline.starts(stop)]).tolist()
        if high - low >= 2 or length == timeline.step:
            break
    every = next((interval for interval in ROUND_INTERVALS if (high - low) / interval <= MOST_TICKS), high - low)
    chosen = np.arange(low + 1, high + 1)
    chosen = chosen[chosen % every == 0]
    return timeline.steps_at(unit.starts(chosen)).tolist(), unit.texts(chosen)
