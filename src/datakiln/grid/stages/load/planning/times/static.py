"""The records that make a static channel: its only one, or with `aggregate` all, as for a mean over many years."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.stages.load.planning.source import CatalogedSource
from datakiln.grid.stages.load.planning.times.doubts import without_repeats
from datakiln.grid.stages.load.planning.times.records import Holding, dated_records, no_common_time

FilesAndPositions = tuple[NDArray[np.intp], NDArray[np.intp]]


def static_records(source: CatalogedSource, operands: Mapping[str, Sequence[Holding]]) -> FilesAndPositions:
    """Return the file of each record and its position there, each as (operand, record).

    Records of several variables are paired by their times, or in their order where the files give no dates.
    """
    paired = _paired_by_time(source, operands) if source.settings.aggregate else {}
    places = [paired.get(name) or _in_order(source, name, holdings) for name, holdings in operands.items()]
    count = max(len(files) for files, _ in places)
    if any(len(files) not in (1, count) for files, _ in places):
        raise no_common_time(source, list(operands))
    files, positions = np.stack([np.broadcast_to(each, (2, count)) for each in places], axis=1)
    used = slice(1 if source.settings.aggregate == "first" else None)
    return files[:, used], positions[:, used]


def only_holder(source: CatalogedSource, name: str, holdings: Sequence[Holding]) -> int:
    """Return the file that gives a static variable."""
    if len(holdings) > 1 and source.settings.overlap == "error":
        one, other = (source.files[holding.file].path for holding in holdings[:2])
        raise DataError(
            f"{one} and {other} both hold `{name}`, with no time to tell them apart.\n"
            "If their names give a date, put `{year}`, `{month}` or `{day}` in the path in its place. "
            f"If either file will do, {source.advice('overlap: first')}."
        )
    return holdings[-1 if source.settings.overlap == "last" else 0].file


def _paired_by_time(source: CatalogedSource, operands: Mapping[str, Sequence[Holding]]) -> dict[str, FilesAndPositions]:
    """Return the records of the variables that have several dated ones, at the times that all of those share."""
    records = {
        name: without_repeats(source, name, dated_records(source, name, held, "month"), is_series=not held[0].places)
        for name, held in operands.items()
        if all(_is_dated(source, each) for each in held) and sum(map(_record_count, held)) > 1
    }
    if not records:
        return {}
    if not len(shared := reduce(np.intersect1d, (each.times.middle for each in records.values()))):
        raise no_common_time(source, list(records))
    kept = {name: each.taken(np.isin(each.times.middle, shared)) for name, each in records.items()}
    return {name: (each.files, each.positions) for name, each in kept.items()}


def _in_order(source: CatalogedSource, name: str, holdings: Sequence[Holding]) -> FilesAndPositions:
    if source.settings.aggregate is None:
        only = only_holder(source, name, holdings)
        holdings = [holding for holding in holdings if holding.file == only]
    own = [(each.file, 0 if each.repeats else position) for each in holdings for position in range(_record_count(each))]
    if len(own) != 1 and not (own and source.settings.aggregate):
        raise DataError(
            f"{source.files_text} holds {len(own):,} records of `{name}`, and a static source has one.\n"
            "Remove `time: static`, or set `aggregate: mean` to take their mean."
        )
    files, positions = np.array(own, np.intp).T
    return files, positions


def _is_dated(source: CatalogedSource, holding: Holding) -> bool:
    """A file of one record that needs its name for a date may state any time, so that time is not trusted."""
    if holding.times is None or holding.times.problem:
        return False
    return holding.times.count > 1 or not source.files[holding.file].date


def _record_count(holding: Holding) -> int:
    return holding.times.count if holding.times else 1
