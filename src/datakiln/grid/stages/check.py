"""The last look at a dataset before it is published: all that only its values can show, refused in one message."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from datakiln.core.errors import warn
from datakiln.core.findings import Findings
from datakiln.core.wording import counted
from datakiln.grid.blocks import counts_name, files_of_loads
from datakiln.grid.channel import Channel, Channels
from datakiln.grid.format import EMPTY_CHANNELS_FILE, NORMALIZER_FILE
from datakiln.grid.leaks import find_leaks
from datakiln.grid.normalizer import read_stored_fit
from datakiln.grid.stages.fit import find_other_meanings
from datakiln.grid.stages.options import CheckOptions
from datakiln.grid.stages.value_counts import KEPT, MOST_CLASSES, Extremes, PeriodCounts

FEWEST_ORDINARY = 8
"""A variable with fewer distinct values is a flag or a count, and none of them is far from the others."""
MOST_AT_ONE_END = KEPT - FEWEST_ORDINARY

_NINES = (99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_CUSTOMARY = {float(np.float32(code)) for code in (*_NINES, 32767, 32768, 65535, 1e9, 1e10)}
_BOUNDED = re.compile(
    r"rain|prec|snow|ice|conc|frac|cover|cloud|albedo|^(tp|pr|sic|ci|tcc|rh|sd|swe)\b|%|percent|^1$|0 - 1|^mm",
    re.IGNORECASE,
)


def check_dataset(inputs: Mapping[str, Path], options: CheckOptions) -> None:
    """Raise if a number of the dataset would be wrong.

    `inputs` are the folders of its loads, fit and cubes, by label.
    """
    findings, fit = Findings(options.allowed), read_stored_fit(inputs["fit"] / NORMALIZER_FILE)
    findings.problems += options.found_in_planning
    channels = Channels(options.channels, fit.derived, fit.time_step, options.coordinates)
    measured_inputs = [name for name in fit.measured if name not in fit.targets]
    if options.saved_sampling:
        find_other_meanings(fit, channels, findings)
        find_leaks(channels, measured_inputs, fit.targets, options.saved_sampling, options.timeline, findings)
    used = channels.loaded_behind([*fit.measured, *filter(None, [fit.mask])])
    for source, own in itertools.groupby(used, lambda channel: channel.source):
        loads = {
            label: folder
            for label, folder in inputs.items()
            if label.rpartition("-")[0] == f"load-{source or 'source'}"
        }
        counts = PeriodCounts()
        for path in files_of_loads(loads, options.timeline, counts_name("*")):
            counts.add_file(path)
        _judge_values(source, list(own), counts, findings)
        _warn_of_what_was_left_out(source, counts)
    for label in (label for label in inputs if label.startswith("cube-")):
        empty = json.loads((inputs[label] / EMPTY_CHANNELS_FILE).read_bytes())
        for name in (name for name in measured_inputs if name in empty):
            absence = f"{label.removeprefix('cube-')}: `{name}` has no value at all, so samples hold 0 for it."
            if (channel := channels.find(name)) is None or channel.is_optional:
                warn(absence)
            else:
                remedy = (
                    "Add its files, leave it out with `columns`, or set `optional: true` on its entry of `sources`."
                )
                findings.add(f"{absence}\n{remedy}", allow="absent_channels")
    findings.refuse()


def likely_codes(extremes: Extremes, *, is_bounded: bool) -> dict[float, int]:
    """Return the values that most likely stand for missing ones, with how often each was seen.

    A customary code such as -999 or 1e20 counts once it stands apart from the others. Any other number must repeat,
    at twice their range from them. If the variable `is_bounded`, as rain and ice are, 0, 1 and 100 are data.
    """
    others, customary = sorted(extremes.counts), []
    for end in (0, -1):
        while others and (abs(others[end]) >= 1e20 or float(np.float32(abs(others[end]))) in _CUSTOMARY):
            customary.append(others.pop(end))
    codes = [value for value in customary if _stands_apart(value, others)]
    far = [value for value in _far_ends(others) if not (is_bounded and round(value, 3) in (0, 1, 100))]
    codes += [value for value in far if extremes.counts[value] > 1]
    return {value: extremes.counts[value] for value in sorted(codes)}


def _judge_values(source: str, channels: Sequence[Channel], counts: PeriodCounts, findings: Findings) -> None:
    prefix = f"`{source}`: " if source else ""
    for channel in channels:
        for name, label in channel.labels.items():
            extremes = counts.extremes[label]
            is_bounded = channel.quantity == "total" or any(
                map(_BOUNDED.search, (label, channel.name, channel.variables[name]))
            )
            codes = {} if channel.quantity == "class" else likely_codes(extremes, is_bounded=is_bounded)
            if codes:
                listed = " and ".join(f"{counted(count, 'value')} of {value:.7g}" for value, count in codes.items())
                findings.add(
                    f"{prefix}`{label}` has {listed}, far from all others.\nIf that stands for missing, set "
                    f"`missing_values: [{', '.join(map(_as_yaml, codes))}]`.",
                    allow="repeated_values",
                )
            if channel.may_be_classes and 3 <= len(extremes.counts) <= MOST_CLASSES:
                setting = f"`quantities: {{{channel.name}: class}}`"
                findings.add(
                    f"{prefix}`{label}` holds just {len(extremes.counts)} distinct integers, without a unit, and they "
                    f"would be averaged.\nIf they are classes, set {setting} on its entry of `sources`; if they are "
                    "amounts, write `plain` there."
                )


def _warn_of_what_was_left_out(source: str, counts: PeriodCounts) -> None:
    prefix = f"`{source}`: " if source else ""
    for label, extremes in counts.extremes.items():
        if extremes.infinite:
            warn(f"{prefix}`{label}` has {counted(extremes.infinite, 'infinite value')}, read as missing.")
    # Files that are packed each in their own way have limits of their own, so the widest are named.
    for name, group in itertools.groupby(sorted(counts.outside_valid_range.items()), lambda item: item[0][0]):
        limits, numbers = zip(*group, strict=True)
        warn(
            f"{prefix}`{name}` has {counted(sum(numbers), 'value')} outside its valid range, "
            f"{min(limit[1] for limit in limits):g} to {max(limit[2] for limit in limits):g}, read as missing. "
            f"If the range is wrong, set `valid_range: false` on the source{'' if source else ', under `sources`'}."
        )
    if counts.points_outside_grid:
        warn(f"{prefix}the grid leaves out {counted(counts.points_outside_grid, 'point')} beyond its edges.")


def _stands_apart(value: float, others: Sequence[float]) -> bool:
    """Return whether a gap parts a value from the ascending others, and it is not just the end of their tail."""
    if not others:
        return True
    is_below, whole = value < others[0], others[-1] - others[0]
    gap, nearest = (
        (others[0] - value, others[:FEWEST_ORDINARY]) if is_below else (value - others[-1], others[-FEWEST_ORDINARY:])
    )
    return gap > max(whole / 20, min(whole / 2, 3 * (nearest[-1] - nearest[0])))


def _far_ends(ordered: Sequence[float]) -> list[float]:
    """Return the values at either end that lie twice the range of the others away from those."""
    most = range(MOST_AT_ONE_END, -1, -1)
    for below, above in sorted(itertools.product(most, most), key=sum, reverse=True):
        others = ordered[below : max(0, len(ordered) - above)]
        if len(others) >= FEWEST_ORDINARY:
            reach, ends = 2 * (others[-1] - others[0]), [*ordered[:below], *ordered[len(ordered) - above :]]
            if not any(others[0] - reach <= value <= others[-1] + reach for value in ends):
                return ends
    return []


def _as_yaml(value: float) -> str:
    """Spell a number with the digits that float32 tells apart."""
    return str(np.float32(value)).removesuffix(".0")
