"""From the splits' dates to the time steps of the fit and of each cube."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from datakiln.core.errors import DataError, warn
from datakiln.core.findings import Findings
from datakiln.grid.legacy import Conventions
from datakiln.grid.splits import Split, dates_text
from datakiln.grid.timeline import Integers, Timeline, steps_text


@dataclass(frozen=True, eq=False)
class SplitSteps:
    """The time steps of one split's cube."""

    timeline: Timeline
    """It holds the split's own steps, those between them, and the earlier ones that their windows need."""
    own: Integers
    first_label: int
    """The position in the cube of the first step that lies in the split and has a whole window before it."""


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
