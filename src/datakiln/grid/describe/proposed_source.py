"""The settings that `init` proposes for one source. The planner is asked, and each setting that it misses is added."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.description import Suggestion
from datakiln.core.errors import collected_warnings, warn
from datakiln.grid.describe.products import STEP_SECONDS, Product, is_ancillary, is_measurement
from datakiln.grid.field import Field, FieldReader, Level, PointBatch, levels_of
from datakiln.grid.format import TimeStep
from datakiln.grid.names import folded
from datakiln.grid.plan.catalog import UnsettledError
from datakiln.grid.plan.scheduling import HELD_PERIODS, schedule_of
from datakiln.grid.plan.variables import SourceChannel, levels_text, offered_channels, open_dimensions
from datakiln.grid.schedule import Schedule
from datakiln.grid.timeline import DAY, Integers, Timeline

LIKELY_TARGETS = ("target", "label", "fco2rec", "pco2", "fco2")
MOST_NAMES_LISTED = 8
MOST_LEVELS_KEPT = 40
RECORDS_OF_A_DAY = 26
"""So many records of an accumulation are looked at, to see whether it adds up through the day."""


class ProposedSource:
    """A product with the settings that bring it onto a time step."""

    def __init__(
        self, product: Product, variables: Mapping[str, str], step: TimeStep, cache: Path, *, keeps_levels: bool
    ) -> None:
        """`variables` gives the variable of each channel. With `keeps_levels`, each level makes a channel."""
        self.product, self.variables, self._step, self._cache = product, dict(variables), step, cache
        self.settings: dict[str, Suggestion] = {}
        self._choose_levels(keeps_levels)
        if product.role:
            self.choose("time", product.role, "no `time`, if its records hold only for the dates that they state")
        elif product.is_points:
            self.settings["aggregate"] = Suggestion("aggregate", "mean", "a guess, for the points in one cell and step")
        elif role := next(
            (
                role
                for role, own in HELD_PERIODS.items()
                if own == product.own_step and STEP_SECONDS[own] > STEP_SECONDS[step]
            ),
            None,
        ):
            self.settings["time"] = Suggestion("time", role, f"a record holds for every step of its {product.own_step}")
        while True:
            try:
                with collected_warnings():  # The run gives them.
                    self._ask_planner()
                break
            except UnsettledError as error:
                if self._merged(error.key, error.value) == self._value(error.key):
                    raise
                self.choose(
                    error.key,
                    self._looked_at(error.value) if error.key == "quantities" else error.value,
                    error.alternative,
                )

    def choose(self, key: str, value: object, alternative: str) -> None:
        """Add a setting that would give wrong numbers if it were wrong, and say so on the terminal."""
        self.settings[key] = Suggestion(key, self._merged(key, value), f"a guess; or {alternative}")
        spelled = json.dumps(value).replace('"', "")
        warn(f"{self.product}: check the guess `{key}: {spelled}`. The alternative is {alternative}.")

    def steps(self, timeline: Timeline) -> set[int] | None:
        """Return the dataset's steps that have records, or None if the source holds at every step."""
        if not self.product.is_dated:
            return None
        if self.product.is_points:
            return set(timeline.steps_at(self.product.moments).tolist())
        own = (
            _as_steps_of(timeline, schedule, schedule.rows["step"])
            for schedule in self._schedules.values()
            if schedule.rows["time"].any()
        )
        return set.intersection(*own)

    def steps_with_values(self, channel: SourceChannel, timeline: Timeline) -> set[int]:
        """Return the steps from a channel's first value to its last. Downloads often run on with empty maps."""
        if self.product.is_points:
            batches = (
                batch for found in channel.variables[0].in_files for batch in self.points(found.file, found.field)
            )
            seconds = [
                batch.seconds[~np.isnan(next(iter(batch.values.values())))]
                for batch in batches
                if batch.seconds is not None
            ]
            return (
                set(timeline.steps_at(np.concatenate(seconds)).tolist()) if seconds else self.steps(timeline) or set()
            )
        schedule = self._schedules[channel]
        rows = schedule.rows[schedule.rows["variable"] == 0]
        first = next(
            (number for number, values in enumerate(self._maps(channel, rows)) if not np.isnan(values).all()), len(rows)
        )
        empty_at_end = next(
            (
                number
                for number, values in enumerate(self._maps(channel, rows[first:][::-1]))
                if not np.isnan(values).all()
            ),
            0,
        )
        return _as_steps_of(timeline, schedule, rows["step"][first : len(rows) - empty_at_end])

    def first_map(self, channel: SourceChannel) -> NDArray[Any]:
        """Return a channel's first record, with NaN for what is missing."""
        return next(self._maps(channel, self._schedules[channel].rows[:1]))

    def points(self, file: int, field: Field) -> Iterator[PointBatch]:
        """Yield the observations of a field in the product's file of that number."""
        with self._opened(file, field, range(0)) as reader, collected_warnings():
            yield from reader.point_batches([field])

    def _ask_planner(self) -> None:
        self.catalog = self.product.catalog(
            variables=self.variables, **{key: self._value(key) for key in self.settings}
        )
        self.channels = offered_channels(self.catalog, (), chooses_channels=False)
        self._schedules: dict[SourceChannel, Schedule] = {}
        for channel in () if self.product.is_points else self.channels:
            self._schedules[channel] = schedule_of(
                self.catalog, channel.variables, self._step, is_total=channel.quantity == "total"
            ).schedule

    def _choose_levels(self, keeps_levels: bool) -> None:
        """Set `select`, one dimension at a time, and leave out the variables that lack what it chooses."""
        catalog = self.product.catalog()
        fields = {
            channel: [contents.fields[position] for contents, position in catalog.named(variable)]
            for channel, variable in self.variables.items()
        }
        while dimension := next((name for own in fields.values() for name in open_dimensions(own)), None):
            offered = {channel: levels_of(own).get(dimension, []) for channel, own in fields.items()}
            chosen = self._select(dimension, list(offered.values()), keeps_levels)
            for channel, levels in offered.items():
                if levels and not set(chosen) <= set(levels):
                    del fields[channel], self.variables[channel]
                else:
                    narrowed = (field.at({dimension: chosen[0]}) for field in fields[channel])
                    fields[channel] = [field for field in narrowed if field]

    def _select(self, dimension: str, offered: Sequence[list[Level]], keeps_levels: bool) -> list[Level]:
        """Add to `select` the levels that give the most channels, and return them. `offered` are each variable's."""
        lists = [levels for levels in offered if 1 < len(levels) <= MOST_LEVELS_KEPT]
        if keeps_levels and lists and ("lev" in dimension or "isobaric" in dimension):
            chosen = max(lists, key=lambda levels: len(levels) * sum(set(levels) <= set(own) for own in offered))
            select = self._merged("select", {dimension: list(map(_short, chosen))})
            self.settings["select"] = Suggestion("select", select, "a channel for each")
            return chosen
        uses = Counter(level for levels in offered for level in levels)
        [(level, _)] = uses.most_common(1)
        alternative = f"any of {levels_text(list(uses)[:MOST_LEVELS_KEPT])}, or a list of those"
        self.choose("select", {dimension: _short(level)}, alternative)
        return [level]

    def _looked_at(self, quantities: Any) -> Any:
        """Return `running_total` in place of `total` for an accumulation that falls only just after 00 UTC."""
        [name] = quantities
        channel = next(channel for channel in self.channels if channel.variables[0].name == name)
        found = channel.variables[0].in_files[0]
        assert found.times is not None
        stamps, rows = (
            found.times.stamps[:RECORDS_OF_A_DAY],
            np.zeros(min(found.times.count, RECORDS_OF_A_DAY), [("file", int), ("record", int)]),
        )
        rows["file"], rows["record"] = found.file, np.arange(len(rows))
        in_one_day = np.diff((stamps - 1) // DAY) == 0
        maps = [np.abs(values) for values in self._maps(channel, rows)]
        pairs = [(earlier, later) for earlier, later, counts in zip(maps, maps[1:], in_one_day, strict=False) if counts]
        never_falls = all(
            np.nansum(np.maximum(earlier - later, 0)) <= 0.01 * np.nansum(earlier) for earlier, later in pairs
        )
        grows = any(np.nansum(later) > 1.01 * np.nansum(earlier) for earlier, later in pairs)
        return {name: {"running_total": "daily"}} if never_falls and grows else quantities

    def _maps(self, channel: SourceChannel, rows: NDArray[Any]) -> Iterator[NDArray[Any]]:
        fields = {found.file: found.field for found in channel.variables[0].in_files}
        for file, record in rows[["file", "record"]].tolist():
            with self._opened(file, fields[file], range(record, record + 1)) as reader:
                yield reader.read(fields[file], record).physical()

    @contextmanager
    def _opened(self, file: int, field: Field, records: range) -> Iterator[FieldReader]:
        source, contents, _ = self.catalog.files[file]
        with contents.format.reader().open_fields(
            source.path, self.catalog.options, {field: records}, self._cache, self._cache
        ) as reader:
            yield reader

    def _value(self, key: str) -> object:
        return self.settings[key].value if key in self.settings else None

    def _merged(self, key: str, value: object) -> object:
        known = self._value(key)
        return {**known, **value} if isinstance(known, dict) and isinstance(value, dict) else value


def usable_variables(product: Product, *, among_others: bool, keeps_levels: bool) -> list[str]:
    """Return the variables to make channels of."""
    for problem in {
        field.problem for field in product.variables.values() if field.problem and product.files[0].is_table
    }:
        warn(f"{problem.splitlines()[0]} That column is left out of the config.")
    fields = [field for field in product.variables.values() if not field.problem]
    fields = [field for field in fields if not field.is_passed_over] or fields
    if not keeps_levels and not product.is_points:
        flat = [field for field in fields if all(len(values) == 1 for values in field.levels.values())]
        first = product.files[0]
        if first.times and all(field.name in first.undated for field in flat):
            flat = []  # Such maps, like the relief, only accompany a model's variables.
        fields = flat or [field for field in fields if field.levels.keys() == first.main_field.levels.keys()] or fields
    if among_others or product.is_points:
        fields = [field for field in fields if not is_ancillary(field)] or fields
    # A ship's other columns exist only where the label does, so as inputs they would give its place away.
    return [field.name for field in ([likely_target(fields, product)] if product.is_points else fields)]


def likely_target(fields: Sequence[Field], product: Product) -> Field:
    """Return a variable with a likely name, or else the main one.

    A table usually ends with its label. An array file begins with its main variable, which the others qualify.
    """
    fields = list(filter(is_measurement, fields)) or fields
    named = (field for likely in LIKELY_TARGETS for field in fields if likely in folded(field.name))
    return next(named, fields[-1 if product.files[0].is_table else 0])


def listed(names: Sequence[str]) -> str:
    """List the first few names."""
    more = len(names) - MOST_NAMES_LISTED
    return ", ".join(names[:MOST_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _as_steps_of(timeline: Timeline, schedule: Schedule, steps: Integers) -> set[int]:
    """Return the dataset's steps that lie in these steps of a schedule, which may be longer."""
    own = Timeline(schedule.timeline.step, timeline.calendar)
    return {
        step
        for run in timeline.steps_at(own.starts(np.unique(steps)[:, None] + [0, 1])).tolist()
        for step in range(*run)
    }


def _short(level: Level) -> Level:
    if not isinstance(level, float):
        return level
    return int(level) if level.is_integer() else float(f"{level:.6g}")
