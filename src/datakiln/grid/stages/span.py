"""From a split's dates to the time steps of its fit and its cube."""

from dataclasses import dataclass

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.grid.legacy import Conventions
from datakiln.grid.splits import Dates, Day, dates_text, first_day, last_day
from datakiln.grid.stages.options import SpanOptions
from datakiln.grid.timeline import DAY, LAST_YEAR, Timeline, seconds_of


@dataclass(frozen=True)
class Span:
    """The time steps of one split's cube."""

    steps: range
    """The split's own steps, after the earlier ones that the windows of its first labels need."""
    first_label: int
    """The position in `steps` of the first step that lies in the split and has a whole window before it."""


@dataclass(frozen=True)
class SourceExtent:
    """The steps from a dataset's first to its last, to which every split is cut."""

    timeline: Timeline
    steps: range
    name: str
    """What a message calls the source."""

    def steps_within(self, dates: Dates, split: str) -> range:
        """Return the steps that lie within those dates. It is an error if there are none."""
        asked, held = _steps_of(self.timeline, dates, split), self.steps
        if not (steps := range(max(asked.start, held.start), min(asked.stop, held.stop))):
            raise DataError(
                f"`{split}` needs {dates_text(dates)}, and {self.name} runs from "
                f"{self.timeline.text(held[0])} to {self.timeline.text(held[-1])}.\nCorrect `splits`."
            )
        return steps

    def span_of(self, options: SpanOptions, conventions: Conventions, split: str) -> Span:
        """Return the steps of a split's cube, and warn if the source lacks some that the split asks for."""
        own = self.steps_within(conventions.label_dates(options.dates), split)
        self._warn_if_cut_short(own, options.dates, split)
        history = options.window - 1 + options.first_lead
        if conventions.earliest_year is not None:
            steps = self.steps_within(conventions.fit_dates(options.dates, options.window), split)
            return Span(steps, min(max(own.start - steps.start, history), len(steps)))
        steps = range(max(own.start - history, self.steps.start), own.stop)
        # Training data has to begin somewhere, but any other split is expected to give a map for each of its steps.
        if split != "train" and own.start < steps.start + history < own.stop:
            first_label, first = self.timeline.texts([steps[history], steps[0]])
            warn(
                f"{split}: the first step with a whole `window` is {first_label}, as the source begins at {first}. "
                "Add earlier steps to the source to predict those before it."
            )
        return Span(steps, min(history, len(steps)))

    def _warn_if_cut_short(self, own: range, dates: Dates, split: str) -> None:
        """An end that is a year is met by any step of that year, and likewise a month or a day."""
        first, last = _steps_of(self.timeline, (dates[0], dates[0])), _steps_of(self.timeline, (dates[1], dates[1]))
        if own[0] >= max(first.stop, first.start + 1) or own[-1] < min(last.start, last.stop - 1):
            held = " to ".join(self.timeline.texts([own[0], own[-1]]))
            warn(f"{split}: of {dates_text(dates)}, there is data only from {held}.")


def _steps_of(timeline: Timeline, dates: Dates, split: str | None = None) -> range:
    """Return the steps that begin within the dates. If they are those of a `split`, they must not divide a step."""
    year, month, day = last_day(dates[1])
    bounds = [_second_of(timeline, first_day(dates[0])), _second_of(timeline, (year, month, day + 1))]
    steps = timeline.steps_at(bounds)
    divides = timeline.starts(steps) != bounds
    if split is not None and divides.any():
        at_end = not divides[0]
        raise DataError(
            f"`{split}` {'ends' if at_end else 'begins'} inside a {timeline.unit}, at {dates[at_end]}.\n"
            f"Write a whole {timeline.unit}, such as {timeline.text(int(steps[int(at_end)]))}, or set `time_step`."
        )
    return range(*(steps + divides).tolist())


def _second_of(timeline: Timeline, date: Day) -> int:
    """Return the second at which a day begins. A day past the end of its month stands for the next month's first."""
    year, month, day = min(max(date, (0, 1, 1)), (LAST_YEAR, 12, 32))
    days_in_month = int(timeline.days_in(np.array(year), np.array(month)))
    return int(seconds_of(timeline.calendar, year, month, 1)) + DAY * min(day - 1, days_in_month)
