"""The files that `init` or `inspect` is given, sorted into products: the files that one source would name."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from datakiln.core.description.globs import shared_ends
from datakiln.core.errors import DataError
from datakiln.core.sources import Source, find_sources
from datakiln.grid.field import Field, ReadOptions, RecordTimes
from datakiln.grid.format import COORDINATES, HOURS_IN_STEP, TimeStep
from datakiln.grid.formats.detection import format_of, is_source, pattern_inside
from datakiln.grid.grid import Grid, Points
from datakiln.grid.names import folded, plain_name
from datakiln.grid.plan.catalog import Catalog, FieldInFile, SourceFile, describe_files, files_text
from datakiln.grid.plan.grids import is_on_lattice
from datakiln.grid.plan.records import dated
from datakiln.grid.source_settings import SourceSettings
from datakiln.grid.tables.layout import NotOnAGridError
from datakiln.grid.timeline import DAY, HOUR, Integers, Timeline
from datakiln.grid.units import mean_the_same

_RANGES = {"year": (1000, 2999), "month": (1, 12), "day": (1, 31), "hour": (0, 23)}
_DAYS_OF_A_YEAR = (1, 366)
# What a number of so many digits may stand for: its parts, each with its digits.
_SPELLINGS = {
    10: {"year": 4, "month": 2, "day": 2, "hour": 2},
    8: {"year": 4, "month": 2, "day": 2},
    7: {"year": 4, "day": 3},
    6: {"year": 4, "month": 2},
    4: {"year": 4},
    3: {"day": 3},
}

# By their names: variables that describe another's quality, and those that say where or which.
_ANCILLARY = re.compile(
    r"(^|_)(count|n?obs|std|stddev|sd|se|variance|median|err|error|unc|uncertainty|flags?|qc|mask|quality_level)$"
)
_NO_MEASUREMENT = re.compile(
    r"(^|_)(id|ids|index|idx|number|num|no|code|expocode|cruise|station|platform|cycle|cast|bottle|row|lsm|landmask|"
    r"land|sftlf|area|hh|mm|ss|hour|minute|second|doy|lat|lon|latitude|longitude|time|date)$|"
    r"^(cycle_number|juld|pres_adjusted)|^(x|y|depth|pres|level|elev|elevation|alt|altitude)$"
)
_UNITS_OF_COORDINATES = re.compile(r" since |^degrees?_?(north|east)$")

STEP_SECONDS: dict[TimeStep, float] = {
    **{step: hours * HOUR for step, hours in HOURS_IN_STEP.items()},
    "day": DAY,
    "month": 30.4 * DAY,
    "year": 365.2 * DAY,
}
"""The time steps from the shortest to the longest, each with its usual length."""


class DatedNames(NamedTuple):
    pattern: Path
    """A path with placeholders, such as `sst_{year}{month}.nc`."""
    dates: list[dict[str, int]]
    """For each file, what its name gives of `year`, `month`, `day` and `hour`."""


@dataclass(frozen=True, eq=False)
class NamedFile:
    """One file, and the argument by which the user named it. Its main variable is the first dated measurement."""

    file: SourceFile
    argument: Path

    @property
    def path(self) -> Path:
        return self.file.source.path

    @property
    def is_table(self) -> bool:
        return self.file.contents.format.is_table

    @cached_property
    def main(self) -> int:
        """The position of the main variable."""
        fields = zip(self.file.contents.fields, self.file.times, strict=True)
        ranks = [(field.place is None, times is None, not is_measurement(field)) for field, times in fields]
        return ranks.index(min(ranks))

    @property
    def main_field(self) -> Field:
        return self.file.contents.fields[self.main]

    @property
    def place(self) -> Grid | Points | None:
        return self.main_field.place

    @property
    def times(self) -> RecordTimes | None:
        return self.file.times[self.main]

    @cached_property
    def undated(self) -> set[str]:
        """The names of the variables that have no times."""
        fields = zip(self.file.contents.fields, self.file.times, strict=True)
        return {field.name for field, times in fields if times is None}

    @cached_property
    def variables(self) -> dict[str, Field]:
        """The variables of numbers at the main place, by their folded names."""
        fields = (field for field in self.file.contents.fields if field.place == self.place and not field.is_text)
        return {folded(field.name): field for field in fields if folded(field.name) not in COORDINATES}


@dataclass(frozen=True, eq=False)
class Product:
    """Files with the same places, which divide their data by time, by variable or both."""

    files: tuple[NamedFile, ...]
    pattern: Path | None = None
    """A path with placeholders, if the files are dated by their names."""
    role: Literal["static", "climatology"] | None = None
    """Set where the records are not to be taken by their dates."""

    def __str__(self) -> str:
        return files_text([named.file.source for named in self.files])

    def catalog(self, **settings: object) -> Catalog:
        """Return the source that names these files and has these settings, for the planner to work on."""
        checked = SourceSettings.model_validate({"path": str(self.files[0].path), "points": self.is_points, **settings})
        return Catalog("", checked, ReadOptions(points=self.is_points), [named.file for named in self.files])

    @property
    def place(self) -> Grid | Points | None:
        return self.files[0].place

    @property
    def is_points(self) -> bool:
        return isinstance(self.place, Points)

    @property
    def is_dated(self) -> bool:
        return self.role is None and len(self.times) == len(self.files) and all(len(own.stamps) for own in self.times)

    @property
    def is_merged_table(self) -> bool:
        """Whether it is a gridded table that has both inputs and a target, as someone's own merge does."""
        return self.files[0].is_table and not self.is_points and len(self.variables) > 1

    @cached_property
    def variables(self) -> dict[str, Field]:
        """The variables of numbers, by their folded names."""
        return {name: field for named in self.files for name, field in named.variables.items()}

    @cached_property
    def times(self) -> list[RecordTimes]:
        """The times of each file that has any, be it by its name."""
        in_files = [FieldInFile(number, named.main_field, named.times) for number, named in enumerate(self.files)]
        in_files = dated(self.catalog(time=self.role), in_files) if self.pattern else in_files
        return [found.times for found in in_files if found.times]

    @cached_property
    def moments(self) -> Integers:
        """The distinct times of a dated product's records, ascending."""
        return np.unique(np.concatenate([_moments_of(times) for times in self.times]))

    @cached_property
    def record_seconds(self) -> float:
        """The usual length of a record by its bounds; 0 if the records have none."""
        lengths = [np.abs(np.diff(times.bounds)) for times in self.times if times.bounds is not None]
        return float(np.median(np.concatenate(lengths))) if lengths else 0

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
        coarsest = max(0 if times.precision == "second" else STEP_SECONDS[times.precision] for times in self.times)
        spacing = float(np.median(np.diff(self.moments))) if len(self.moments) > 1 else self.record_seconds
        spacing = max(spacing, coarsest) or STEP_SECONDS["month"]
        if STEP_SECONDS["month"] < spacing < 0.6 * STEP_SECONDS["year"]:
            return "month"  # Seasons keep their month, where a year would average them away.
        return next((step for step, seconds in STEP_SECONDS.items() if seconds > 0.9 * spacing), "year")


def is_ancillary(field: Field) -> bool:
    """Return whether a variable only describes the quality of another."""
    return bool(_ANCILLARY.search(plain_name(field.name)))


def is_measurement(field: Field) -> bool:
    """Return whether a variable can be a target, and is no identifier, coordinate, flag or mask."""
    depths = field.place.depths if isinstance(field.place, Points) else ()
    locates = _NO_MEASUREMENT.search(plain_name(field.name)) or _UNITS_OF_COORDINATES.search(field.units)
    is_other = locates or field.name in depths or is_ancillary(field)
    return not (is_other or field.quantity == "class" or field.is_passed_over or field.is_text)


def pattern_of(argument: Path) -> Path | None:
    """Return the file or glob that an argument stands for, or None if it names anything but sources of a grid."""
    if argument.is_dir() and not is_source(argument):
        if (inside := pattern_inside(argument)) is None:
            return None
        argument = Path(glob.escape(os.path.abspath(argument)), inside)
    try:
        sources = find_sources(argument)
    except DataError:
        return None
    return argument if all(is_source(source.path) for source in sources) else None


def named_files(pattern: Path, argument: Path, cache: Path, *, stations_as_points: bool = False) -> list[NamedFile]:
    """Describe each file that matches, as maps or a series, or else as points. `cache` is a folder for parsed tables.

    With `stations_as_points`, a table of one or two moorings, or of a line of them, is taken for points, not a grid.
    """
    sources = find_sources(pattern)
    tables = [source for source in sources if format_of(source.path).is_table]
    files = describe_files([source for source in sources if source not in tables], ReadOptions(), cache / "files")
    files += [_described_table(source, cache, stations_as_points) for source in tables]
    return [NamedFile(file, argument) for file in files]


def products_of(files: Sequence[NamedFile]) -> list[Product]:
    """Return the products that the files make, in the order of their first files."""
    by_name = _dated_by_name(files)
    taken = {named.path for product in by_name for named in product.files}
    products = _joined_by_variable([*by_name, *_joined_by_time([named for named in files if named.path not in taken])])
    first = {named.path: position for position, named in enumerate(files)}
    return sorted(products, key=lambda product: first[product.files[0].path])


def _described_table(source: Source, cache: Path, stations_as_points: bool) -> SourceFile:
    with suppress(NotOnAGridError):
        [file] = describe_files([source], ReadOptions(), cache / "table")
        grid = file.contents.fields[0].place
        # Any two places fit a grid of 2 x 2 cells, and a line of moorings fits one that is one cell wide.
        if not (stations_as_points and isinstance(grid, Grid) and (1 in grid.shape or grid.shape == (2, 2))):
            return file
    return describe_files([source], ReadOptions(points=True), cache / "table")[0]


def _moments_of(times: RecordTimes) -> Integers:
    """Return the middles of the records, or the ends of running totals. One of no length among means is passed over."""
    if times.bounds is None or times.share_a_start or not len(times.stamps) or not np.diff(times.bounds).any():
        return times.stamps
    return np.asarray(times.bounds[np.diff(times.bounds)[:, 0] != 0].sum(axis=1) // 2)


def _dated_by_name(files: Sequence[NamedFile]) -> list[Product]:
    """Return the products of like files that have one record each, which only their names tell apart."""
    alike: dict[object, list[NamedFile]] = defaultdict(list)
    for named in files:
        if isinstance(named.place, Grid) and not (named.times and named.times.count > 1):
            units = frozenset((name, field.units) for name, field in named.variables.items())
            alike[name_shape(named.path), named.is_table or named.place, units].append(named)
    products = []
    for group in alike.values():
        stamps = {int(named.times.stamps[0]) for named in group if named.times and len(named.times.stamps)}
        if len(stamps) <= 1 and (names := dated_names([named.path for named in group])):
            sources = (replace(named.file.source, date=date) for named, date in zip(group, names.dates, strict=True))
            own = (
                NamedFile(named.file._replace(source=source), named.argument)
                for named, source in zip(group, sources, strict=True)
            )
            products.append(Product(tuple(own), names.pattern, None if "year" in names.dates[0] else "climatology"))
    return products


def _joined_by_time(files: Sequence[NamedFile]) -> list[Product]:
    """Join like files, unless they mostly give the same times, as two runs of one model do."""
    groups: list[tuple[list[NamedFile], set[int]]] = []
    for named in files:
        moments = set(_moments_of(named.times).tolist()) if named.times else set()
        fitting = [
            (members, seen)
            for members, seen in groups
            if _are_alike(members[-1], named)
            and (
                isinstance(named.place, Points)
                or (moments and seen and 2 * len(moments & seen) <= min(len(moments), len(seen)))
            )
        ]
        if not fitting:
            groups.append(([named], moments))
            continue
        members, seen = max(
            fitting, key=lambda group: sum(map(len, shared_ends([str(group[0][-1].path), str(named.path)])))
        )
        members.append(named)
        seen |= moments
    return [Product(tuple(members)) for members, _ in groups]


def _are_alike(one: NamedFile, other: NamedFile) -> bool:
    """Return whether one file has all variables of the other, at the same places and in the same units."""
    shared = one.variables.keys() & other.variables.keys()
    if not _have_one_place(one, other) or len(shared) < min(len(one.variables), len(other.variables)):
        return False
    return all(mean_the_same(one.variables[name].units, other.variables[name].units) for name in shared)


def _have_one_place(one: NamedFile, other: NamedFile) -> bool:
    """A series does not say where it was measured, so only names that differ in numbers alone tell of one site."""
    first, second = one.place, other.place
    if isinstance(first, Points) and isinstance(second, Points):
        return (one.times is None) == (other.times is None)
    if isinstance(first, Grid) and isinstance(second, Grid) and first != second and one.is_table and other.is_table:
        overlaps = all((positions >= 0).any() for positions in first.positions_of(second))
        return overlaps and is_on_lattice(first, second) and is_on_lattice(second, first)
    return first == second and (first is not None or name_shape(one.path) == name_shape(other.path))


def _joined_by_variable(products: Sequence[Product]) -> list[Product]:
    """Join the dated products on one grid that were named by one glob, or lie side by side with the same times."""
    joined: list[Product] = []
    for product in products:
        if partner := next((other for other in joined if _are_one_product(other, product)), None):
            joined[joined.index(partner)] = Product(partner.files + product.files)
        else:
            joined.append(product)
    return joined


def _are_one_product(one: Product, other: Product) -> bool:
    first, second = one.files[0], other.files[0]
    if not all(product.is_dated and not product.pattern and not product.is_points for product in (one, other)):
        return False
    if not _have_one_place(first, second) or one.variables.keys() & other.variables.keys():
        return False
    if first.argument == second.argument:
        return one.own_step == other.own_step and bool(one.months & other.months)
    is_merged = one.is_merged_table or other.is_merged_table
    return first.path.parent == second.path.parent and not is_merged and np.array_equal(one.moments, other.moments)


def name_shape(path: Path) -> tuple[str, ...]:
    """Return the text between the numbers in a path, which the files of one product have in common."""
    return tuple(re.split(r"[0-9]+", os.path.abspath(path)))


def dated_names(paths: Sequence[Path]) -> DatedNames | None:
    """Return the pattern under which each of these paths, which have one `name_shape`, has a date of its own."""
    texts = name_shape(paths[0])
    numbers = list(zip(*(re.findall(r"[0-9]+", os.path.abspath(path)) for path in paths), strict=True))
    found: dict[str, list[int]] = {}
    pattern = glob.escape(texts[0])
    for position, digits in enumerate(numbers):
        is_fixed = len(set(digits)) == 1
        # A number that never changes is a part of the name, unless it is the year just before a month.
        begins_a_date = len(digits[0]) == 4 and len(texts[position + 1]) == 1 and position + 1 < len(numbers)
        parts = _parts_in(digits, found) if not is_fixed or begins_a_date or list(found) == ["year"] else {}
        if is_fixed and not any(len(set(later)) > 1 for later in numbers[position + 1 : position + 3]):
            parts = {}
        found |= parts
        pattern += "".join(f"{{{part}}}" for part in parts) or (digits[0] if is_fixed else "*")
        pattern += glob.escape(texts[position + 1])
    dates = list(zip(*found.values(), strict=True))
    is_whole_year = "year" in found or len(paths) in ((12,) if list(found) == ["month"] else (365, 366))
    if len(paths) < 2 or len(set(dates)) < len(paths) or not is_whole_year:
        return None
    return DatedNames(Path(pattern), [dict(zip(found, date, strict=True)) for date in dates])


def _parts_in(digits: Sequence[str], found: dict[str, list[int]]) -> dict[str, list[int]]:
    """Read one number of each name as the parts of a date that are not yet `found`; nothing if it cannot be."""
    width = max(map(len, digits))
    if width <= 2:
        spelling = next(({part: 2} for part in ("month", "day", "hour") if part not in found), {})
    else:
        spelling = _SPELLINGS.get(width, {})
    parts, start = {}, 0
    for part, length in spelling.items():
        parts[part] = [int(number.zfill(width)[start : start + length]) for number in digits]
        low, high = _DAYS_OF_A_YEAR if length == 3 else _RANGES[part]
        if part in found or not low <= min(parts[part]) <= max(parts[part]) <= high:
            return {}
        start += length
    return parts
