"""The time steps of one split's cube."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.core.wording import counted
from datakiln.grid import legacy
from datakiln.grid.format import COORDINATES
from datakiln.grid.normalizer_file import Fit
from datakiln.grid.sources.names import folded
from datakiln.grid.sources.tables.table import Part
from datakiln.grid.stages.options import CubeOptions
from datakiln.grid.stages.scan.grid import Grid

STEPS_NAMED = 4


@dataclass(frozen=True)
class Span:
    steps: range
    """The split's own, after a lead-in that lets the first of them be a label."""
    first_label: int
    """The position of the first step that lies in the split's years and has a whole window."""
    absent: NDArray[np.bool_]
    """For each step, whether the source has no row at all."""


def span_of(grid: Grid, fit: Fit, options: CubeOptions, split: str) -> Span:
    first, last = options.years
    own = grid.within((max(first, legacy.FIRST_YEAR) if fit.legacy else first, last), split)
    if fit.legacy:
        steps = grid.within((legacy.first_year_read(first, options.window), last), split)
    else:
        steps = range(max(own.start - options.window + 1, grid.steps.start), own.stop)
    held = grid.timeline.texts([own[0], own[-1]])
    if int(held[0][:4]) > first or int(held[1][:4]) < last:
        warn(f"{split}: of the years {first} to {last}, there is data only from {held[0]} to {held[1]}.")
    absent = ~np.isin(steps, [step for each in grid.contents.values() for step in each.steps])
    if absent.any():
        warn(f"{split}: the source has no rows for {_listed(grid, steps, absent)}. No indexed window touches them.")
    for channel in fit.channels:
        if channel not in COORDINATES and (holders := grid.table.holders(channel)):
            lacking = ~absent & ~np.isin(steps, [step for part in holders for step in grid.contents[part].steps])
            if lacking.any():
                warn(f"{split}: no file has `{channel}` for {_listed(grid, steps, lacking)}. It is missing there.")
            _warn_of_mixed_units(channel, holders)
    first_label = max(own.start - steps.start, options.window - 1)
    # Training data has to begin somewhere, but any other split is expected to give a map for each of its steps.
    if split != "train" and not fit.legacy and own.start < steps.start + first_label < own.stop:
        warn(
            f"{split}: the first step with a whole `window` is {grid.timeline.text(steps[first_label])}, as the source "
            f"begins at {grid.timeline.text(steps[0])}. Add earlier steps to the source to predict those before it."
        )
    return Span(steps, first_label, absent)


def _warn_of_mixed_units(channel: str, holders: dict[Part, str]) -> None:
    """No error, since `K` and `kelvin` are one unit."""
    stated: dict[str, str] = {}
    for part, name in holders.items():
        if unit := part.columns.unit(name):
            stated.setdefault(folded(unit), f"{unit:.40} in {part.source.name}")
    if len(stated) > 1:
        warn(f"the unit of `{channel}` is {' and '.join(list(stated.values())[:2])}. Nothing is converted.")


def _listed(grid: Grid, steps: range, chosen: NDArray[np.bool_]) -> str:
    texts = grid.timeline.texts(np.array(steps)[chosen][:STEPS_NAMED])
    more = ", ..." * int(chosen.sum() > STEPS_NAMED)
    return f"{counted(int(chosen.sum()), grid.timeline.step)} ({', '.join(texts)}{more})"
