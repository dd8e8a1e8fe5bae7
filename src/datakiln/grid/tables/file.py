"""The `FieldFormat` of feather, Parquet and text tables: a series, scattered points, or maps with or without time."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa
import xxhash

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.core.sources import FileState
from datakiln.core.threads import ordered_map
from datakiln.core.wording import counted
from datakiln.grid.field import Field, FieldReader, PointBatch, ReadOptions, RecordTimes, StoredMap
from datakiln.grid.formats.arrow import FeatherTable, open_stored, thread_count
from datakiln.grid.formats.csv_header import split_line
from datakiln.grid.formats.csv_rows import TextFindings, TextLayout, find_text_layout, parse_text
from datakiln.grid.formats.detection import format_of
from datakiln.grid.grid import Grid, Points
from datakiln.grid.names import PLACES, missing_coordinate, plain_name, unit_in, without_unit
from datakiln.grid.tables.columns import (
    LEVEL_NAMES,
    TIME_NAMES,
    Table,
    coordinate_columns,
    header_signs,
    no_numbers,
    not_a_number,
    with_clock,
)
from datakiln.grid.tables.layout import CoordinateColumns, RowLayout, find_layout, no_rows
from datakiln.grid.tables.maps import TableMaps
from datakiln.grid.tables.times import TimeColumns, find_time_columns
from datakiln.grid.timeline import DAY, Integers, Timeline

PARSES_KEPT = 2
"""The cache keeps so many parses of one text, since two sources may read different columns of it."""

_NUMBER_WITH_SUFFIX = re.compile(r"\s*[-+<>]?\d+([.,]\d+)?\s*[^\d\s/:.-]")


@dataclass(frozen=True, eq=False)
class TableLocation:
    """All that reading needs to know of a table. Its fields share one."""

    columns: dict[str, str]
    """The column of each field, by the field's name."""
    coordinates: CoordinateColumns
    layout: RowLayout | None
    """None for scattered points."""
    text: TextLayout | None
    """How to parse the file, if it is text."""


def describe(path: Path, options: ReadOptions, cache: Path | None) -> tuple[Field, ...]:
    """Return a field for each column that is no coordinate. Text is parsed, and the result is left in `cache`."""
    format_name = format_of(path).name
    if format_name != "csv":
        return _fields_of(Table(path, open_stored(path, format_name)), options, None, TextFindings())
    wanted = {*TIME_NAMES, *LEVEL_NAMES, *map(plain_name, options.wanted or ())}
    signs = header_signs(options.coordinates)
    text = find_text_layout(path, signs, lambda name: options.wanted is None or plain_name(name) in wanted)
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".parsing-", dir=cache) as folder:
        parsed, state = Path(folder, "table.arrow"), _state_name(path)
        text, findings = parse_text(path, text, parsed)
        fields = _fields_of(Table(path, FeatherTable(parsed)), options, text, findings)
        if cache:
            _remove_outdated(cache, state)
            parsed.replace(cache / _cache_name(state, text))
    return fields if cache else tuple(replace(field, is_read_whole=True) for field in fields)


@contextmanager
def open_fields(
    path: Path, options: ReadOptions, wanted: Mapping[Field, range], scratch: Path, cache: Path | None
) -> Iterator[FieldReader]:
    """Open a table to read those records of those fields. Text is parsed again only if `cache` no longer has it."""
    location: TableLocation = next(iter(wanted)).location
    with ExitStack() as stack:
        if location.text is None:
            stored = open_stored(path, format_of(path).name)
        else:
            parsed = cache and cache / _cache_name(_state_name(path), location.text)
            if not (parsed and parsed.exists()):
                parsed = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch)), "table.arrow")
                parse_text(path, location.text, parsed)
            stored = FeatherTable(parsed)
        table, maps = Table(path, stored), None
        spans = list(filter(None, wanted.values()))
        if location.layout and spans:
            records = range(min(span.start for span in spans), max(span.stop for span in spans))
            columns = {field: location.columns[field.name] for field in wanted}
            maps = TableMaps(table, location.coordinates, location.layout, columns, records, options.row_step, scratch)
            stack.enter_context(maps)
        yield _TableReader(table, location, maps)


@dataclass(frozen=True)
class _TableReader:
    """An open table, with the methods of `FieldReader`."""

    table: Table
    location: TableLocation
    maps: TableMaps | None

    def read(self, field: Field, record: int) -> StoredMap:
        assert self.maps is not None
        return self.maps.read(field, record)

    def point_batches(self, fields: Sequence[Field]) -> Iterator[PointBatch]:
        coordinates, left_out = self.location.coordinates, 0
        names = {field: self.location.columns[field.name] for field in fields}
        for rows in self.table.rows([*coordinates.names, *names.values()]):
            latitude, longitude, seconds, chosen = coordinates.locate(rows, are_points=True)
            left_out += len(rows) - len(seconds)
            yield PointBatch(
                np.asarray(latitude, np.float64),
                np.asarray(longitude, np.float64),
                seconds if coordinates.times else None,
                {field: rows.values(name, field.is_text)[chosen] for field, name in names.items()},
            )
        if left_out:
            warn(f"{self.table.path.name} has {counted(left_out, 'row')} without a place on Earth or a time, left out.")

    def cell_corners(self, field: Field) -> NoReturn:
        raise TypeError("a table's grid is along latitudes and longitudes")

    axis_angles = cell_corners

    def take_outside_valid_range(self) -> Mapping[tuple[str, float, float], int]:
        return {}


def _state_name(path: Path) -> str:
    """Return a hash of where the file lies, and one of its state."""
    parts = (os.fsencode(path.resolve()), repr(FileState.of("", path.stat())).encode())
    return "text-" + "-".join(map(xxhash.xxh3_64_hexdigest, parts))


def _cache_name(state: str, text: TextLayout) -> str:
    return f"{state}-{xxhash.xxh3_64_hexdigest(ascii(text).encode())}.arrow"


def _remove_outdated(cache: Path, state: str) -> None:
    """Remove the parses of a file's earlier states, and make room for one more of this state."""
    with suppress(FileNotFoundError):  # Another run may be at the same work.
        parses = sorted(cache.glob(f"{state.rpartition('-')[0]}-*"), key=os.path.getmtime, reverse=True)
        for age, parse in enumerate(parses, 1):
            if age >= PARSES_KEPT or not parse.name.startswith(state):
                parse.unlink()


def _fields_of(
    table: Table, options: ReadOptions, text: TextLayout | None, findings: TextFindings
) -> tuple[Field, ...]:
    """Find a table's coordinates and layout, and return its fields."""
    names = text.header.names if text else list(filter(None, table.stored.schema.names))
    slips = {
        name: f"{table.path}, data row {row + 1:,}: {not_a_number(name, word)}"
        for name, (row, word) in findings.first_words.items()
    }
    with prefixed(table.path):
        named = coordinate_columns(names, options.coordinates)
    roles = with_clock(table, names, named, options.coordinates)
    _raise_slips(slips, named.values())
    times = find_time_columns(table, names, roles, options)
    clock = [name for name in (times.clock.values() if times else ()) if not findings.holds_text(name)]
    _raise_slips(slips, clock)
    places = {role: roles[role] for role in PLACES if role in roles}
    for role in PLACES:
        if role not in places and (places or times is None or options.points or options.row_step):
            raise DataError(f"{table.path}: {missing_coordinate(role, names)}")
    coordinates = CoordinateColumns(places, times)

    # Under `row_step`, an hour that is not needed for the step is a variable like any other.
    taken = {*named.values(), *coordinates.names, *(times.all_names if times and not options.row_step else ())}
    others = [name for name in (text.names if text else names) if name not in taken]
    place: Grid | Points | None
    if options.points:
        place, stamps = _survey_points(table, coordinates)
        layout, record_rows = None, np.ones(1, np.int64)
    else:
        depths = [name for name in others if plain_name(name) in LEVEL_NAMES and not options.row_step]
        depths = [name for name in depths if name not in slips and table.holds_numbers(name)]
        layout, record_rows = find_layout(table, coordinates, depths, options)
        place, stamps = Grid.of(layout.latitude, layout.longitude) if places else None, layout.stamps
        others = [name for name in others if name not in layout.levels]
    if text and findings.unended_rows:
        _check_is_whole(table, text, findings.unended_rows, record_rows)

    unparsed = [name for name in names if text and name not in text.names]
    if set(map(plain_name, options.wanted or ())) <= set(map(plain_name, others)):
        unparsed = []  # They are listed only so that a name can be proposed for one that is misspelt.
    columns = _field_names([name for name in names if name in others or name in unparsed], options)
    shared = Field(
        "",
        place,
        _record_times(table, times, stamps) if times else None,
        TableLocation(columns, coordinates, layout, text),
        levels={without_unit(name): tuple(values.tolist()) for name, values in layout.levels.items()} if layout else {},
        is_read_whole=layout is None or _has_years_in_a_part(layout),
    )
    fields = []
    for field_name, name in columns.items():
        units = (text.header.units.get(name, "").strip() if text else "") or unit_in(name)
        field = replace(shared, name=field_name, units=units)
        fields.append(field if name in unparsed else _with_kind(field, table, name, options, findings, slips.get(name)))
    return tuple(fields)


def _raise_slips(slips: Mapping[str, str], names: Iterable[str]) -> None:
    for name in names:
        if name in slips:
            raise DataError(slips[name])


def _field_names(names: Sequence[str], options: ReadOptions) -> dict[str, str]:
    """Return the column of each field. A field goes by its name without the unit, unless that tells two apart."""
    spellings = Counter(map(plain_name, names))
    return {(spellings[plain_name(name)] == 1 and without_unit(name)) or name.strip(): name for name in names}


def _with_kind(
    field: Field, table: Table, name: str, options: ReadOptions, findings: TextFindings, slip: str | None
) -> Field:
    """Return the field with what its column's values show: numbers, text, or something that is no channel."""
    kind = table.type_of(name)
    if findings.holds_text(name) or (kind == pa.string() and not slip and not table.holds_numbers(name)):
        _, word = findings.first_words.get(name, (0, ""))
        looks_like_numbers = findings.numbers[name] or _NUMBER_WITH_SUFFIX.match(word)
        if options.row_step and options.wanted is None and looks_like_numbers and plain_name(name) not in TIME_NAMES:
            warn(f"`{name}` in {table.path.name} is mostly text, such as {word!r:.80}, so it is no channel.")
        return replace(field, is_text=True)
    if kind in (pa.bool_(), pa.null()):
        return replace(field, is_passed_over=kind == pa.null() or options.row_step is not None)
    if not (slip or table.holds_numbers(name)):
        return replace(field, is_passed_over=True, problem=no_numbers(table, name))
    is_double = kind != pa.float32() and not (pa.types.is_primitive(kind) and kind.bit_width <= 16)
    return replace(field, is_double=is_double, is_passed_over=table.holds_row_numbers(name), problem=slip)


def _record_times(table: Table, times: TimeColumns, stamps: Integers) -> RecordTimes:
    if times.dates.keys() & {"time", "year"}:
        return RecordTimes(len(stamps), stamps, precision=times.precision)
    cycle = Timeline("day").dates_of(stamps // DAY)["month" if times.precision == "month" else "day_of_year"]
    problem = (
        f"{table.path} has months and no years.\n"
        "Set `time: climatology`, or name the column of years with `coordinates: {year: ...}`."
    )
    return RecordTimes(len(stamps), stamps[:0], precision=times.precision, problem=problem, cycle=tuple(cycle.tolist()))


def _has_years_in_a_part(layout: RowLayout) -> bool:
    """Return whether a job for each year would decode the file more than twice over."""
    spans = layout.spans[layout.spans[:, 1] > layout.spans[:, 0]]
    years = Timeline("year").steps_at(layout.stamps)
    return layout.by_row or bool(np.mean(years[spans[:, 1] - 1] - years[spans[:, 0]]) > 1)


def _check_is_whole(table: Table, text: TextLayout, last_lines: Sequence[str], record_rows: Integers) -> None:
    """Refuse text whose last line has no end, if it stops in a map or in a number.

    Many sound files have none either.
    """

    def falls_short(sizes: Sequence[int] | Integers) -> bool:
        """Return whether the last size lies further below all others than those differ."""
        return len(sizes) > 1 and bool(sizes[-1] < min(sizes[:-1]) - np.ptp(sizes[:-1]))

    # Rows that run through all times for one cell after another leave the later maps one row short.
    lacks_rows = falls_short(record_rows) or np.diff(record_rows)[np.diff(record_rows) != 0].tolist() == [-1]
    last_fields = [cell for line in last_lines for cell in split_line(line, text.header.separator)[-1:]]
    numbers = [re.fullmatch(r"[-+]?\d*[.,]?(\d*)", cell) if cell else None for cell in last_fields]
    decimals = [len(number[1]) for number in numbers if number]
    lacks_digits = len(decimals) > 50 and numbers[-1] is not None and falls_short(decimals)
    if lacks_rows or lacks_digits:
        raise DataError(
            f"{table.path} seems cut short: its last line, {last_lines[-1]!r:.100}, has no end, and its last "
            f"{'map has fewer rows' if lacks_rows else 'number has fewer digits'} than the others.\n"
            "Download or copy it again. If it is whole, end that line."
        )


def _survey_points(table: Table, coordinates: CoordinateColumns) -> tuple[Points, Integers]:
    """Return the number and the extent of the points, and the first and the last moment of each day."""

    def ends_of_days(seconds: Integers) -> Integers:
        ascending = np.sort(seconds)
        is_new_day = np.diff(ascending // DAY, prepend=-1, append=-1) != 0
        return np.unique(ascending[is_new_day[1:] | is_new_day[:-1]])

    count, extremes, stamps, past_the_poles = 0, [], np.empty(0, np.int64), set[float]()
    batches = table.rows(coordinates.names)
    located = ordered_map(lambda rows: (rows, coordinates.locate(rows, are_points=True)), batches, thread_count())
    for rows, (latitude, longitude, seconds, _) in located:
        if len(seconds):
            count += len(seconds)
            extremes += [(latitude.min(), longitude.min()), (latitude.max(), longitude.max())]
            stamps = ends_of_days(np.concatenate([stamps, ends_of_days(seconds)]))
        if len(seconds) < len(rows):
            north, east = (np.abs(rows.numbers(coordinates.places[role])) for role in PLACES)
            past_the_poles.update(np.unique(north[(north > 90) & (north <= 360) & (east <= 90)])[:3].tolist())
    if not any(table.rows(coordinates.names[:1])):
        raise no_rows(table)
    # One or two latitudes such as 99.99 mark a missing place. More of them are longitudes.
    if not count or len(past_the_poles) > 2:
        problem = "latitudes beyond the poles" if count else "no row with a time and a place on Earth"
        raise DataError(
            f"{table.path} has {problem}.\n"
            "Give latitudes and longitudes in degrees, or set `coordinates` if they are swapped."
        )
    latitudes, longitudes = zip(np.min(extremes, 0).tolist(), np.max(extremes, 0).tolist(), strict=True)
    return Points(count, latitudes, longitudes), stamps
