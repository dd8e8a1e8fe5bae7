"""Whether a label can reach a model's input. The guards follow the variables that each channel is made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datakiln.core.findings import Findings
from datakiln.grid.channel import Channel, Channels
from datakiln.grid.timeline import Integers, Timeline


@dataclass(frozen=True)
class Sampling:
    """The settings that say how a sample's input lies to its labels."""

    leads: tuple[int, ...] = ()
    forcings: tuple[str, ...] = ()


def find_leaks(
    channels: Channels,
    inputs: Sequence[str],
    targets: Sequence[str],
    sampling: Sampling,
    timeline: Timeline,
    findings: Findings,
) -> None:
    """Add a finding for each of the measured `inputs` that tells of a label. A target's own history is no input."""
    for name in inputs:
        for target in targets:
            if sampling.leads:
                _find_future(channels, name, target, min(sampling.leads), timeline, findings)
            elif shared := _shared_variables(channels, name, target, timeline):
                findings.add(
                    f"the input `{name}` and the target `{target}` are both made from {shared}, so the label would be "
                    "in the input.\nLeave the input out with `columns`, or set `lead` to forecast a later step.",
                    allow="target_in_input",
                )
    for target in () if sampling.leads else targets:
        if channels.find(target) and not channels.loaded_behind([target]):
            findings.add(
                f"the target `{target}` is derived from time and place alone, which a model is given.\n"
                "Name a target that was measured.",
                allow="target_in_input",
            )
    for name in sampling.forcings:
        if dated := [channel for channel in channels.loaded_behind([name]) if channel.timing in ("dated", "points")]:
            findings.add(
                f"`forcings` names `{name}`, but `{dated[0].name}` has dates, so a real forecast would not know it "
                "ahead.\nName only static maps, climatologies, and channels derived from time and place.",
                allow="future_in_input",
            )


def channels_with_labels(channels: Channels, targets: Sequence[str]) -> frozenset[str]:
    """Return the targets, and the loaded maps that are made from a variable that a target is made from."""
    tied = {channel.name for channel, _, _ in _tied(channels, targets) if not channel.is_series}
    return frozenset(tied | {channel.name for name in targets if (channel := channels.find(name))})


def steps_with_labels(
    channels: Channels, targets: Sequence[str], label_steps: Integers, timeline: Timeline
) -> dict[str, Integers]:
    """Return, for the targets and the channels that share their variables, the steps that tell of those labels."""
    found = {channel.name: [label_steps] for name in targets if (channel := channels.find(name))}
    for channel, in_target, lag in _tied(channels, targets):
        if channel.timing in ("dated", "points"):
            # The time of each label is followed through both shifts, and through records that hold for longer.
            label_periods, own = (Timeline(loaded.time_step, timeline.calendar) for loaded in (in_target, channel))
            held = np.unique(label_periods.steps_at(timeline.starts((label_steps - lag).clip(min=0))))
            starts, stops = (label_periods.starts(held + end) + channel.shift - in_target.shift for end in (0, 1))
            first, last = own.steps_at(starts.clip(min=0)), own.steps_at((stops - 1).clip(min=0))
            runs = zip(timeline.steps_at(own.starts(first)), timeline.steps_at(own.starts(last + 1)), strict=True)
            found.setdefault(channel.name, []).extend(np.arange(*run) for run in runs)
    return {name: np.unique(np.concatenate([label_steps[:0], *pieces])) for name, pieces in found.items()}


def _tied(channels: Channels, targets: Sequence[str]) -> list[tuple[Channel, Channel, int]]:
    """Return each loaded channel that shares a variable with one behind a target; that one; and its least lag."""
    return [
        (channel, in_target, lag)
        for target in targets
        for in_target, lag in _least_lags(channels, target)
        for channel in channels.by_name.values()
        if channel.timing != "derived" and _common_origins(channel, in_target)
    ]


def _least_lags(channels: Channels, name: str) -> list[tuple[Channel, int]]:
    """Return each loaded channel behind that one, with the fewest steps by which it is lagged there."""
    lags = channel.lags if (channel := channels.find(name)) else {}
    return [(loaded, min(lags.get(loaded.name, (0,)))) for loaded in channels.loaded_behind([name])]


def _common_origins(channel: Channel, in_target: Channel) -> frozenset[str]:
    """A flag that both share chooses the same values of each, and so tells nothing."""
    return (channel.origins | (channel.flags - in_target.flags)) & in_target.origins


def _steps_behind(channel: Channel, lag: int, in_target: Channel, target_lag: int, timeline: Timeline) -> int:
    """Return by how many whole steps a channel's values are older than those of the same variable in a target."""
    shortest = int(np.diff(timeline.starts(np.arange(24))).min())
    return lag - target_lag + (channel.shift - in_target.shift) // shortest


def _shared_variables(channels: Channels, name: str, target: str, timeline: Timeline) -> str:
    """Spell the variables that an input shares with a target, unless the input has them only from earlier steps."""
    shared: set[str] = set()
    for channel, lag in _least_lags(channels, name):
        for in_target, target_lag in _least_lags(channels, target):
            is_dated = channel.timing in ("dated", "points") and channel.time_step == timeline.step
            if not is_dated or _steps_behind(channel, lag, in_target, target_lag, timeline) < 1:
                shared |= _common_origins(channel, in_target)
    return " and ".join(f"`{origin.partition('/')[2]}`" for origin in sorted(shared))


def _find_future(channels: Channels, name: str, target: str, lead: int, timeline: Timeline, findings: Findings) -> None:
    for channel, lag in _least_lags(channels, name):
        for in_target, target_lag in _least_lags(channels, target):
            is_same_variable = channel.timing == "dated" and _common_origins(channel, in_target)
            if channel.steps_ahead > lag:
                problem = f"covers time after its {timeline.unit}, which a real forecast would not know"
            elif channel.reaches_next_step and in_target.is_instant and channel.steps_ahead - lag + 1 == lead:
                problem = f"covers the time up to the label of `{target}`, which is taken at a step's start"
            elif is_same_variable and _steps_behind(channel, lag, in_target, target_lag, timeline) <= -lead:
                problem = f"is made from later values of the variable of the target `{target}`"
            else:
                continue
            findings.add(
                f"a record of `{channel.name}` {problem}.\nLeave it out of the input, or give its source a `shift` "
                "that is as long as a record, so that each counts only once it is over.",
                allow="future_in_input",
            )
