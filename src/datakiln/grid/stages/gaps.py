"""The steps of a cube that its sources lack, which no indexed window may touch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import warn
from datakiln.grid.channel import Channel
from datakiln.grid.normalizer import Fit
from datakiln.grid.stages.tiles import ChannelReader
from datakiln.grid.timeline import steps_text

StepMask = NDArray[np.bool_]
"""One item for each step of the cube."""


def find_gaps(reader: ChannelReader, fit: Fit, split: str, is_future: StepMask) -> StepMask:
    """Return which steps are gaps: those that a source lacks, unless it can be spared, and those that all lack."""
    timeline = reader.timeline
    timed = [channel for channel in reader.channels.by_name.values() if channel.timing in ("dated", "points")]
    held = {channel.name: reader.blocks.has_records(channel, timeline.steps) | is_future for channel in timed}
    needed = [channel for channel in reader.channels.loaded_behind(fit.measured) if channel.timing == "dated"]
    inputs = reader.channels.loaded_behind([name for name in fit.measured if name not in fit.targets])
    longer = ("static", "yearly", "monthly", "daily")[: {"year": 1, "month": 2, "day": 3}.get(timeline.step, 4)]
    roles = " or ".join(f"`time: {role}`" for role in longer)

    def listed(steps: StepMask) -> str:
        return steps_text(timeline, timeline.start + np.flatnonzero(steps))

    gaps = np.zeros(len(timeline.steps), bool)
    for source in dict.fromkeys(channel.source for channel in needed):
        lacking = ~np.logical_or.reduce([held[channel.name] for channel in timed if channel.source == source])
        absence = f"{split}: {f'`{source}`' if source else 'the source'} has no record for"
        if lacking.any() and _can_be_spared(source, needed, inputs):
            warn(f"{absence} {listed(lacking)}. Its channels are missing there.")
        elif lacking.any():
            gaps |= lacking
            remedy = f", or `time` if its records hold for longer: {roles}" if lacking.mean() > 0.5 else ""
            remedy = f" Set `optional: true` on that source to keep them{remedy}." if source else ""
            warn(f"{absence} {listed(lacking)}. No indexed window touches them.{remedy}")
        for channel in needed:
            if channel.source == source and (only_it := ~held[channel.name] & ~lacking).any():
                remedy = f" If it holds for longer, make it one of the `sources`, with {roles}." * bool(
                    only_it.mean() > 0.5
                )
                warn(f"{split}: no file has `{channel.name}` for {listed(only_it)}. It is missing there.{remedy}")
    if held and (in_no_source := ~np.logical_or.reduce(list(held.values())) & ~gaps).any():
        warn(f"{split}: no source has {listed(in_no_source)}. No indexed window touches them.")
        gaps |= in_no_source
    return gaps | is_future


def _can_be_spared(source: str, needed: Sequence[Channel], inputs: Sequence[Channel]) -> bool:
    """Return whether a source is `optional`, or holds only targets beside another dated grid."""
    own = [channel for channel in needed if channel.source == source]
    has_other_grid = any(channel.source != source and not channel.is_series for channel in needed)
    return own[0].is_optional or (has_other_grid and not any(channel in inputs for channel in own))
