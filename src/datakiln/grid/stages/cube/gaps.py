"""The steps of a cube that its sources lack, which no indexed window may touch, and the warnings about them."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.grid.stages.load.blocks import Blocks, LoadedChannel
from datakiln.grid.timeline import Timeline, steps_text

StepMask = NDArray[np.bool_]
"""One item for each step of the cube."""


def gaps_in_blocks(
    blocks: Blocks, steps: range, used: Collection[str], labels: Collection[str], split: str
) -> StepMask:
    """Return which steps are gaps: those that a source lacks, unless it can be spared, and those that all lack.

    `used` are the loaded channels that the cube is made from, and `labels` those of them that serve only as targets.
    """
    warnings = _GapWarnings(blocks.timeline, steps, split)
    timed = [channel for channel in blocks.layout.channels if channel.timing in ("dated", "points")]
    held = {channel.name: blocks.has_records(channel.name, steps) for channel in timed}
    needed = [channel for channel in timed if channel.timing == "dated" and channel.name in used]
    gaps = np.zeros(len(steps), bool)
    for source in dict.fromkeys(channel.source for channel in needed):
        lacking = ~np.logical_or.reduce([held[channel.name] for channel in timed if channel.source == source])
        can_be_spared = _can_be_spared(source, needed, labels)
        if lacking.any():
            warnings.of_source(source, lacking, can_be_spared=can_be_spared)
        if not can_be_spared:
            gaps |= lacking
        for channel in needed:
            if channel.source == source and (only_it := ~held[channel.name] & ~lacking).any():
                warnings.of_channel(channel.name, only_it)
    if held and (in_no_source := ~np.logical_or.reduce(list(held.values())) & ~gaps).any():
        warnings.of_all_sources(in_no_source)
        gaps |= in_no_source
    return gaps


def _can_be_spared(source: str, needed: Sequence[LoadedChannel], labels: Collection[str]) -> bool:
    """Return whether a source is `optional`, or holds only targets beside another dated grid."""
    own = [channel for channel in needed if channel.source == source]
    has_other_grid = any(channel.source != source and not channel.is_series for channel in needed)
    return own[0].optional or (has_other_grid and all(channel.name in labels for channel in own))


class _GapWarnings:
    """Words the warnings. Where most steps are lacking, the likely cause is a record that should hold for longer."""

    def __init__(self, timeline: Timeline, steps: range, split: str) -> None:
        self._timeline, self._steps, self._split = timeline, steps, split

    def of_source(self, source: str, lacking: StepMask, *, can_be_spared: bool) -> None:
        owner = f"`{source}`" if source else "the source"
        absence = f"{self._split}: {owner} has no record for {self._listed(lacking)}."
        if can_be_spared:
            warn(f"{absence} Its channels are missing there.")
        elif not source:
            warn(f"{absence} No indexed window touches them.")
        else:
            remedy = "Set `optional: true` on that source to keep them"
            if lacking.mean() > 0.5:
                remedy += f", or `time` if its records hold for longer: {self._longer_roles()}"
            warn(f"{absence} No indexed window touches them. {remedy}.")

    def of_channel(self, channel: str, lacking: StepMask) -> None:
        message = f"{self._split}: no file has `{channel}` for {self._listed(lacking)}. It is missing there."
        if lacking.mean() > 0.5:
            message += f" If it holds for longer, make it one of the `sources`, with {self._longer_roles()}."
        warn(message)

    def of_all_sources(self, lacking: StepMask) -> None:
        warn(f"{self._split}: no source has {self._listed(lacking)}. No indexed window touches them.")

    def _longer_roles(self) -> str:
        """List the values of a source's `time` that let a record hold for more than one of the dataset's steps."""
        count = {"year": 1, "month": 2, "day": 3}.get(self._timeline.step, 4)
        return " or ".join(f"`time: {role}`" for role in ("static", "yearly", "monthly", "daily")[:count])

    def _listed(self, chosen: StepMask) -> str:
        return steps_text(self._timeline, self._steps.start + np.flatnonzero(chosen))
