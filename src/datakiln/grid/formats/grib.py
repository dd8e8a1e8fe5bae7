"""GRIB files as stored arrays: the messages of each variable, stacked by time and level, with CF's attributes.

cfgrib is not used for this, as it leaves out variables whose levels or times differ from the first one's.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.grib_messages import TIME_UNITS, Message, MessageFile, Quantity
from datakiln.grid.formats.stored import ArrayCollection, NamedArray

MAX_MESSAGE_POINTS = 100_000_000
"""A global map at a twentieth of a degree has 26 million."""

Axis = tuple[str, list[int]]
"""A dimension, and the position of each message along it."""


@contextmanager
def open_grib(path: Path) -> Iterator[ArrayCollection]:
    """Open a GRIB file of edition 1 or 2, or of both."""
    with path.open("rb", buffering=0) as opened:
        file, variables = MessageFile(opened), defaultdict(list)
        for message in file.messages():
            variables[message.quantity].append(message)
        if not variables:
            raise DataError(
                "it holds no GRIB message with a map.\n"
                "If it holds spherical harmonics, put them on a grid with `cdo sp2gp`. If not, download it again."
            )
        stacker = _Stacker(file)
        for name, messages in zip(_distinct_names(list(variables)), variables.values(), strict=True):
            stacker.add_variable(name, messages)
        yield ArrayCollection(stacker.arrays)


def _distinct_names(quantities: list[Quantity]) -> list[str]:
    """Name each variable. Those that share a name add what tells them apart, as in `t_surface` and `t_hybrid`."""
    names = [each.name for each in quantities]
    for detail in ([each.level_type for each in quantities], [each.step_type for each in quantities]):
        kinds = Counter(name for name, _ in set(zip(names, detail, strict=True)))
        names = [f"{name}_{each}" if kinds[name] > 1 else name for name, each in zip(names, detail, strict=True)]
    return [f"{name}_{names[: at + 1].count(name)}" if names.count(name) > 1 else name for at, name in enumerate(names)]


class _Stacker:
    """Makes an array of each variable's messages. Variables with the same times, levels or grid share dimensions."""

    def __init__(self, file: MessageFile) -> None:
        self._file = file
        self._prefixes: dict[str, dict[Hashable, str]] = defaultdict(dict)
        self.arrays: dict[str, NamedArray] = {}

    def add_variable(self, name: str, messages: list[Message]) -> None:
        axes = [*self._time_axes(messages), *self._level_axes(messages)]
        map_dimensions, map_shape = self._map_dimensions(messages[0]), self._file.grid(messages[0]).shape
        stack_shape = tuple(self.arrays[dimension].shape[0] for dimension, _ in axes)
        by_position = dict(zip(zip(*(positions for _, positions in axes), strict=True), messages, strict=True))

        def read(slices: tuple[slice, ...]) -> NDArray[Any]:
            ranges = [range(size)[each] for size, each in zip((*stack_shape, *map_shape), slices, strict=True)]
            values = np.full([len(each) for each in ranges], np.nan, np.float32)
            stacked = zip(np.ndindex(values.shape[: len(axes)]), itertools.product(*ranges[: len(axes)]), strict=True)
            for index, position in stacked:
                if position in by_position:
                    values[index] = self._file.values(by_position[position])[slices[len(axes) :]]
            return values

        quantity = messages[0].quantity
        self.arrays[name] = NamedArray(
            name,
            (*(dimension for dimension, _ in axes), *map_dimensions),
            (*stack_shape, *map_shape),
            np.dtype(np.float32),
            {"units": quantity.units, "long_name": quantity.long_name},
            read,
            lambda: (*(1 for _ in axes), *map_shape),
        )

    def _time_axes(self, messages: list[Message]) -> list[Axis]:
        """Return one axis of valid times; or, for forecasts that overlap, one of their starts and one of lead times."""
        starts: dict[Hashable, set[int]] = defaultdict(set)
        for message in messages:
            starts[message.valid_time, message.levels].add(message.reference_time)
        if max(map(len, starts.values())) > 1:
            began = [each.reference_time for each in messages]
            runs = self._axis("time", began, units=TIME_UNITS, standard_name="forecast_reference_time")
            if all(months := [each.forecast_month for each in messages]):
                return [runs, self._axis("forecastMonth", months, standard_name="forecast_period")]
            leads = [(each.valid_time - each.reference_time) / 3600 for each in messages]
            return [runs, self._axis("step", leads, units="hours", standard_name="forecast_period")]
        # A message that is there twice makes a record of its own, so that the repetition is reported.
        seen: Counter[Hashable] = Counter()
        keys = []
        for message in messages:
            seen[key := (message.valid_time, message.levels)] += 1
            keys.append((message.valid_time, seen[key], message.interval))
        records = sorted(set(keys))
        name = self._prefix("time", tuple(records)) + "time"
        ends, _, lengths = np.array(records).T
        attributes = {"units": TIME_UNITS, "standard_name": "time"}
        # Sums that all run from a forecast's start overlap. Each is then dated by its end, as cfgrib does.
        distinct = np.unique(np.column_stack([ends - lengths, ends]), axis=0)
        if lengths.any() and (distinct[1:, 0] >= distinct[:-1, 1]).all():
            attributes["bounds"] = f"{name}_bounds"
            self._add(f"{name}_bounds", (name, "ends"), np.column_stack([ends - lengths, ends]))
        self._add(name, (name,), ends, **attributes)
        return [(name, _positions(keys, records))]

    def _level_axes(self, messages: list[Message]) -> Iterator[Axis]:
        """Yield an axis for the level and for the ensemble member, unless every message has 0 for it."""
        for name in dict.fromkeys(name for message in messages for name, _ in message.levels):
            values = [dict(message.levels).get(name, 0) for message in messages]
            if any(values):
                yield self._axis(name, values, units="level")

    def _axis(self, name: str, values: Sequence[float], **attributes: str) -> Axis:
        distinct = sorted(set(values))
        name = self._prefix(name, (*distinct, *attributes.values())) + name
        whole = all(each == int(each) for each in distinct)
        self._add(name, (name,), np.array(distinct, np.int64 if whole else np.float64), **attributes)
        return name, _positions(values, distinct)

    def _map_dimensions(self, message: Message) -> tuple[str, ...]:
        prefix = self._prefix("grid", message.quantity.grid)
        names = f"{prefix}latitude", f"{prefix}longitude"
        if names[0] not in self.arrays and (count := self._file.point_count(message)) > MAX_MESSAGE_POINTS:
            raise DataError(
                f"a map of `{message.quantity.name}` has {count:,} values, which is past the limit of "
                f"{MAX_MESSAGE_POINTS:,}.\nDownload a smaller region."
            )
        grid = self._file.grid(message)
        dimensions = names if grid.has_axes else (f"{prefix}y", f"{prefix}x")[-len(grid.shape) :]
        for name, values in zip(names, (grid.latitude, grid.longitude), strict=True):
            self._add(name, (name,) if grid.has_axes else dimensions, values, standard_name=name.removeprefix(prefix))
        return dimensions

    def _prefix(self, kind: str, content: Hashable) -> str:
        """Return "" for the first axis of a kind, and a group's path such as "2/" for each one that differs."""
        known = self._prefixes[kind]
        return known.setdefault(content, f"{len(known) + 1}/" if known else "")

    def _add(self, name: str, dimensions: tuple[str, ...], values: NDArray[Any], **attributes: str) -> None:
        read: Callable[[tuple[slice, ...]], NDArray[Any]] = values.__getitem__
        self.arrays[name] = NamedArray(name, dimensions, values.shape, values.dtype, attributes, read)


def _positions(values: Sequence[Hashable], distinct: Sequence[Hashable]) -> list[int]:
    position_of = {value: position for position, value in enumerate(distinct)}
    return [position_of[value] for value in values]
