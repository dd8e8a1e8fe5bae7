"""Sorting files into products: the files that one source would name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from datakiln.core.description.globs import shared_ends
from datakiln.grid.describe.guess.dated_names import dated_names, name_shape
from datakiln.grid.describe.guess.outline import FileOutline
from datakiln.grid.describe.guess.regions import Region, spacing_of_places
from datakiln.grid.format import HOURS_IN_STEP, TimeStep
from datakiln.grid.names import folded
from datakiln.grid.sources.contents import Places, RecordTimes, RectilinearGrid, ScatteredPoints, Variable
from datakiln.grid.timeline import DAY, HOUR, Integers, Timeline, seconds_of

STEP_SECONDS: dict[TimeStep, float] = {
    **{step: hours * HOUR for step, hours in HOURS_IN_STEP.items()},
    "day": DAY,
    "month": 30.4 * DAY,
    "year": 365.2 * DAY,
}
"""The time steps from the shortest to the longest, each with its usual length."""


@dataclass(frozen=True, eq=False)
class Product:
    """Files with the same places, which divide their data by time, by variable or both."""

    files: tuple[FileOutline, ...]
    pattern: Path | None = None
    """A path with placeholders, if the files are dated by their names."""
    role: Literal["static", "climatology"] | None = None
    """`static` or `climatology`, where the records are not to be taken by their dates."""

    @cached_property
    def places(self) -> Places:
        return self.files[0].places

    @property
    def is_points(self) -> bool:
        return isinstance(self.places, ScatteredPoints)

    @property
    def is_dated(self) -> bool:
        return self.role is None and all(file.times and file.times.stamps for file in self.files)

    @property
    def is_merged_table(self) -> bool:
        """Whether it is a gridded table that has both inputs and a target, as someone's own merge does."""
        return self.files[0].is_table and not self.is_points and len(self.variables) > 1

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The variables of numbers, by their folded names."""
        return {folded(each.name): each for file in self.files for each in file.variables}

    @cached_property
    def region(self) -> Region:
        if not self.is_points:
            return Region.of(self.places)
        regions = [Region.of(file.places) for file in self.files]
        west = min(each.west for each in regions)
        east = min(west + 360, max(each.east for each in regions))
        return Region(min(each.south for each in regions), max(each.north for each in regions), west, east)

    @cached_property
    def times(self) -> list[RecordTimes]:
        return [file.times for file in self.files if file.times]

    @cached_property
    def moments(self) -> Integers:
        """The distinct times of a dated product's records, ascending. One with bounds counts by its middle."""
        return np.unique(np.array([moment for each in self.times for moment in _middles(each)], np.int64))

    @cached_property
    def record_seconds(self) -> float:
        """The usual length of a record by its bounds; 0 if the records have none."""
        lengths = [abs(end - start) for each in self.times for start, end in each.bounds or ()]
        return float(np.median(lengths)) if lengths else 0

    @property
    def spacing(self) -> float:
        """The usual seconds from one record to the next, or the length of the only one."""
        return float(np.median(np.diff(self.moments))) if len(self.moments) > 1 else self.record_seconds

    @cached_property
    def months(self) -> set[int]:
        """The months that have a record; for a yearly product, all months of its years."""
        months = Timeline("month", self.times[0].calendar).steps_at(self.moments)
        if self.own_step == "year" and not self.is_points:
            months = (months - months % 12)[:, None] + np.arange(12)
        return set(months.ravel().tolist())

    @cached_property
    def own_step(self) -> TimeStep:
        """The shortest time step that a dated product fills, if need be by averaging its records."""
        coarsest = max(0 if each.precision == "second" else STEP_SECONDS[each.precision] for each in self.times)
        spacing = max(self.spacing, coarsest) or STEP_SECONDS["month"]
        if STEP_SECONDS["month"] < spacing < 0.6 * STEP_SECONDS["year"]:
            return "month"  # Seasons keep their month, where a year would average them away.
        return next((step for step, seconds in STEP_SECONDS.items() if seconds > 0.9 * spacing), "year")


def products_of(files: Sequence[FileOutline]) -> list[Product]:
    """Return the products that the files make, in the order of their first files."""
    by_name = _dated_by_name(files)
    named = {file.path for product in by_name for file in product.files}
    products = _joined_by_variable([*by_name, *_joined_by_time([file for file in files if file.path not in named])])
    first = {file.path: position for position, file in enumerate(files)}
    return sorted(products, key=lambda product: first[product.files[0].path])


def _dated_by_name(files: Sequence[FileOutline]) -> list[Product]:
    """Return the products of like files that have one record each, which only their names tell apart."""
    alike: dict[object, list[FileOutline]] = defaultdict(list)
    for file in files:
        if isinstance(file.places, ScatteredPoints | None) or (file.times and file.times.count > 1):
            continue
        alike[name_shape(file.path), file.is_table or file.places, frozenset(_names(file))].append(file)
    products = []
    for group in alike.values():
        stamps = {file.times.stamps for file in group if file.times and file.times.stamps}
        if len(stamps) <= 1 and (names := dated_names([file.path for file in group])):
            if "year" not in names.dates[0]:
                products.append(Product(tuple(group), names.pattern, "climatology"))
                continue
            dated = (_with_date(file, date) for file, date in zip(group, names.dates, strict=True))
            products.append(Product(tuple(dated), names.pattern))
    return products


def _with_date(file: FileOutline, date: dict[str, int]) -> FileOutline:
    stamp = seconds_of("standard", date["year"], date.get("month", 1), date.get("day", 1), HOUR * date.get("hour", 0))
    times = RecordTimes(1, (int(stamp),))
    if "hour" not in date:
        times = replace(times, precision="day" if "day" in date else "month" if "month" in date else "year")
    groups = (replace(each, times=times) if each.times == file.times else each for each in file.contents.groups)
    return replace(file, times=times, contents=replace(file.contents, groups=tuple(groups)))


def _joined_by_time(files: Sequence[FileOutline]) -> list[Product]:
    """Join like files, unless they mostly give the same times, as two runs of one model do."""
    groups: list[tuple[list[FileOutline], set[int]]] = []
    for file in files:
        stamps, names = set(_middles(file.times)) if file.times else set(), _names(file)
        fitting = [
            (members, seen)
            for members, seen in groups
            if _on_one_grid(members[-1], file)
            and (names <= (others := _names(members[-1])) or others <= names)
            and (isinstance(file.places, ScatteredPoints) or _adds_times(stamps, seen))
        ]
        if not fitting:
            groups.append(([file], stamps))
            continue
        members, seen = max(fitting, key=lambda group: _likeness(group[0][-1].path, file.path))
        members.append(file)
        seen |= stamps
    return [Product(tuple(members)) for members, _ in groups]


def _adds_times(stamps: set[int], seen: set[int]) -> bool:
    return bool(stamps and seen) and 2 * len(stamps & seen) <= min(len(stamps), len(seen))


def _joined_by_variable(products: Sequence[Product]) -> list[Product]:
    """Join the dated products on one grid that were named by one glob, or lie side by side with the same times."""
    joined: list[Product] = []
    for product in products:
        partner = next((each for each in joined if _are_one_product(each, product)), None)
        if partner:
            joined[joined.index(partner)] = Product(partner.files + product.files)
        else:
            joined.append(product)
    return joined


def _are_one_product(one: Product, other: Product) -> bool:
    first, second = one.files[0], other.files[0]
    if not all(each.is_dated and not each.pattern and not each.is_points for each in (one, other)):
        return False
    if not _on_one_grid(first, second) or one.variables.keys() & other.variables.keys():
        return False
    if first.argument == second.argument:
        return one.own_step == other.own_step and bool(one.months & other.months)
    return (
        first.path.parent == second.path.parent
        and not (one.is_merged_table or other.is_merged_table)
        and np.array_equal(one.moments, other.moments)
    )


def _on_one_grid(one: FileOutline, other: FileOutline) -> bool:
    """Tables may lack the rows of whole parallels, so for them it is enough to overlap with the same spacing."""
    first, second = one.places, other.places
    if isinstance(first, ScatteredPoints) and isinstance(second, ScatteredPoints):
        return (one.times is None) == (other.times is None)
    if first == second:
        return True
    if not (
        one.is_table and other.is_table and isinstance(first, RectilinearGrid) and isinstance(second, RectilinearGrid)
    ):
        return False
    same_spacing = np.allclose(spacing_of_places(first), spacing_of_places(second), rtol=0.02)
    offset = np.subtract([first.latitude[0], first.longitude[0]], [second.latitude[0], second.longitude[0]])
    shift = offset / np.maximum(spacing_of_places(first), 1e-9)
    aligned = np.allclose(shift, np.rint(shift), rtol=0, atol=0.1)
    return bool(same_spacing and aligned and Region.of(first).overlap(Region.of(second)))


def _names(file: FileOutline) -> set[str]:
    return {folded(each.name) for each in file.variables}


def _middles(times: RecordTimes) -> list[int]:
    """Return the middles of the records. One of no length among means is passed over, as loading does."""
    means = [(start + end) // 2 for start, end in times.bounds or () if start != end]
    return means if means and times.stamps else list(times.stamps)


def _likeness(one: Path, other: Path) -> int:
    """Return how many characters two paths share at their start and at their end."""
    return sum(map(len, shared_ends([str(one), str(other)])))
