"""The messages of a GRIB file of either edition: where each one lies, what it holds, its times, places and values.

ecCodes takes some tenths of a millisecond to parse a header, and most headers of a file differ in nothing but their
times. So the sections and the times are found here, and ecCodes is asked once for each distinct rest.
"""

import calendar
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, BinaryIO, NamedTuple

import eccodes
import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import decoding

MAX_MESSAGE_POINTS = 100_000_000
"""A global map at a twentieth of a degree has 26 million."""

ABSENT = float(np.finfo(np.float32).max)
"""What ecCodes is told to write where a value is missing. Its own choice, 9999, may well be a value."""

_IF_SOUND = " If that changes nothing, it may use a local template: convert it to NetCDF with its maker's tools."
_START = re.compile(rb"GRIB...[\x01\x02]", re.DOTALL)
_END = b"7777"
_SEARCH_BYTES = 1024
_KEPT_HEADERS = 50_000
_DATE = struct.Struct(">H5B")
"""A time in edition 2, from the year to the second."""

# Code table 4.4. Edition 1 has its own codes from 13 on.
_SECONDS_IN_UNIT = {0: 60, 1: 3600, 2: 86_400, 10: 3 * 3600, 11: 6 * 3600, 12: 12 * 3600, 13: 1, 14: 900, 15: 1800}
_MONTHS_IN_UNIT = {3: 1, 4: 12, 5: 120, 6: 360, 7: 1200}
_HOURS, _SECONDS = 1, 13
_ALONG_GRID_AXES = 0x08
_SIGN = 0x80000000

_AXES = (
    *("number", "directionNumber", "frequencyNumber", "percentileValue", "quantileValue", "derivedForecast"),
    *(
        "probabilityType",
        "lowerLimit",
        "upperLimit",
        "constituentType",
        "aerosolType",
        "sourceSinkChemicalPhysicalProcess",
    ),
    *("firstSize", "secondSize", "firstWavelength", "secondWavelength", "modeNumber", "partitionNumber"),
    *("scaledValueOfLowerWavePeriodLimit", "scaledValueOfUpperWavePeriodLimit", "scaledValueOfCentralWaveNumber"),
    *("tileIndex", "attributeOfTile", "typeOfTile", "clusterNumber", "channel", "spatialProcessing"),
)
"""The keys besides the level that tell apart what messages of one parameter hold, whatever their times."""
_STATISTICS_OF_ENSEMBLES = ("em", "es", "taem", "taes")
"""The values of `dataType` by which ECMWF says in edition 1 what `derivedForecast` says in edition 2."""
_EVENLY_SPACED = ("regular_ll", "rotated_ll")
_PROJECTIONS = ("lambert", "lambert_azimuthal_equal_area", "mercator", "polar_stereographic")

Sections = dict[int, tuple[int, int]]
"""The offset in the file and the length of each section of one map, by the section's number."""


@dataclass(frozen=True)
class Header:
    """What a message says of its map, apart from when it is."""

    name: str
    """As cfgrib gives it."""
    long_name: str
    wmo_name: str
    """The name in the WMO's code table, where `long_name` is that of ECMWF's parameter database."""
    units: str
    level_type: str
    step_type: str
    levels: tuple[tuple[str, float | str], ...]
    """Its value along each axis besides time and place."""
    grid: str
    """A digest of the grid's description."""
    has_grid_axes: bool
    """Whether vectors are resolved along the grid's axes, and not to the east and the north."""
    is_seasonal: bool
    """Whether it is a seasonal forecast's mean of a month."""


class Message(NamedTuple):
    """One map. `start` and `end` are the same, unless it is a sum, a mean or an extreme."""

    header: Header
    offset: int
    part: int
    """Its position among the maps of a message that holds several, as edition 2 allows."""
    run: datetime
    start: datetime
    end: datetime


class _Timing(NamedTuple):
    """How the times of the messages with one header follow from their runs. Units are codes of table 4.4."""

    unit: int
    start: int
    """In edition 2, each message states its own instead."""
    length_unit: int
    length: int | None
    """None where only the end that a message states can tell."""
    month: int = 0
    """The month that a seasonal forecast's mean is of, such as 200104."""


_headers: dict[bytes, tuple[Header, _Timing] | None] = {}
_time_positions: dict[tuple[bytes, int], tuple[int, int]] = {}


class MessageFile:
    """An open GRIB file. No index is written beside it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def messages(self) -> list[Message]:
        """Return every map, without decoding its values. Spherical harmonics are left out."""
        messages, offset = [], self._next_message(0)
        with _decoding():
            while offset is not None:
                length, maps = self._sections(offset)
                messages += [self._message(offset, part, sections) for part, sections in enumerate(maps)]
                offset = self._next_message(offset + length)
        return [message for message in messages if message]

    def values(self, offset: int, part: int) -> NDArray[np.float32]:
        """Return a map with `ABSENT` for what is missing, in the shape that `centres` gives."""
        with self._handle(offset, part) as handle:
            eccodes.codes_set_double(handle, "missingValue", ABSENT)
            values = eccodes.codes_get_values(handle).astype(np.float32)
            return _in_rows(handle, values, alternate=bool(_optional(handle, "alternativeRowScanning")))

    def centres(self, offset: int, part: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return each value's latitude and longitude: (rows, columns), with x rising along a row, or else (points,)."""
        with self._handle(offset, part) as handle:
            grid_type, count = _optional(handle, "gridType", str), eccodes.codes_get_long(handle, "numberOfPoints")
            if count > MAX_MESSAGE_POINTS:
                raise DataError(
                    f"a map of `{_name(handle)}` has {count:,} values, which is past the limit of "
                    f"{MAX_MESSAGE_POINTS:,}.\nDownload a smaller region."
                )
            try:
                if grid_type in _PROJECTIONS and eccodes.codes_get_long(handle, "scanningMode") & 0xE0 != 0x40:
                    return _projected_centres(handle)
                if grid_type in _EVENLY_SPACED and eccodes.codes_get_long(handle, "Nj") > 1:
                    # ecCodes steps by the stated increment, which edition 1 rounds to a thousandth of a degree and some
                    # programs get wrong. Without one, it divides the distance between the first row and the last.
                    eccodes.codes_set_long(handle, "ijDirectionIncrementGiven", 0)
                    eccodes.codes_set_missing(handle, "jDirectionIncrement")
                latitude = _in_rows(handle, eccodes.codes_get_double_array(handle, "latitudes"))
                return latitude, _in_rows(handle, eccodes.codes_get_double_array(handle, "longitudes"))
            except eccodes.CodesInternalError as error:
                raise DataError(
                    f"ecCodes cannot place its grid, of the type `{grid_type}` ({error}).\n"
                    "Download it on a grid of latitudes and longitudes, or convert it to one with its maker's tools."
                ) from None

    def projection(self, offset: int, part: int) -> str | dict[str, Any]:
        """Return the PROJ string of a projected grid, or the CF grid mapping of a rotated one. Any other has none."""
        with self._handle(offset, part) as handle:
            grid_type = _optional(handle, "gridType", str)
            if grid_type != "rotated_ll":
                return (_optional(handle, "projString", str) or "") if grid_type in _PROJECTIONS else ""
            south, east = (
                eccodes.codes_get_double(handle, f"{role}OfSouthernPoleInDegrees") for role in ("latitude", "longitude")
            )
        pole = {"grid_north_pole_latitude": -south, "grid_north_pole_longitude": east % 360 - 180}
        return {"grid_mapping_name": "rotated_latitude_longitude", **pole}

    def product_keys(self, offset: int, part: int) -> dict[str, str]:
        """Return the value of each key that a message's header spells out, up to the packing of its values."""
        with self._handle(offset, part) as handle:
            edition = eccodes.codes_get_long(handle, "edition")
            stop = eccodes.codes_get_offset(handle, "section5Length" if edition == 2 else "section4Length")
            iterator, names = eccodes.codes_keys_iterator_new(handle), []
            eccodes.codes_skip_computed(iterator)
            eccodes.codes_skip_read_only(iterator)
            while eccodes.codes_keys_iterator_next(iterator):
                names.append(eccodes.codes_keys_iterator_get_name(iterator))
            eccodes.codes_keys_iterator_delete(iterator)
            stated = (name for name in names if 16 <= eccodes.codes_get_offset(handle, name) < stop or name == "centre")
            return {
                name: eccodes.codes_get_string(handle, name)
                for name in stated
                if eccodes.codes_get_size(handle, name) == 1 and not name.endswith("Length")
            }

    def _bytes(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        content = self._file.read(length)
        if len(content) < length:
            raise ValueError("it ends within a message")
        return content

    def _next_message(self, offset: int) -> int | None:
        """Return where the next message begins. Padding or a bulletin's heading may come before it."""
        while True:
            self._file.seek(offset)
            block = self._file.read(_SEARCH_BYTES)
            if start := _START.search(block):
                return offset + start.start()
            if len(block) < _SEARCH_BYTES:
                return None
            offset += _SEARCH_BYTES - 8

    def _sections(self, offset: int) -> tuple[int, list[Sections]]:
        """Return the length of the message at an offset, and the sections of each of its maps."""
        indicator = self._bytes(offset, 16)
        length, maps = (self._sections_1 if indicator[7] == 1 else self._sections_2)(offset, indicator)
        if length < 16 or not maps or self._bytes(offset + length - 4, 4) != _END:
            raise ValueError("a message does not end where it says")
        return length, maps

    def _sections_1(self, offset: int, indicator: bytes) -> tuple[int, list[Sections]]:
        length, position, sections = int.from_bytes(indicator[4:7]), offset + 8, {}
        has_grid, has_bitmap = indicator[15] & 0x80, indicator[15] & 0x40
        for number, is_there in enumerate((True, has_grid, has_bitmap, True), 1):
            if is_there:
                sections[number] = position, int.from_bytes(self._bytes(position, 3))
                position += sections[number][1]
        # Three bytes cannot count past 16 MB, so ECMWF counts in 120s and puts the excess where the data's length was.
        if length & 0x800000 and sections[4][1] < 120:
            length = (length & 0x7FFFFF) * 120 - sections[4][1] + 4
        return length, [{0: (offset, length)} | sections]

    def _sections_2(self, offset: int, indicator: bytes) -> tuple[int, list[Sections]]:
        """A further map repeats only the sections that change, and may refer to the bitmap before it."""
        length, position = int.from_bytes(indicator[8:]), offset + 16
        sections, maps, bitmap = {0: (offset, 16)}, [], None
        while position < offset + length - 4:
            start = self._bytes(position, 6)
            size, number = int.from_bytes(start[:4]), start[4]
            if size < 5 or not 1 <= number <= 7:
                raise ValueError("a message has an unknown section")
            sections[number] = bitmap if number == 6 and start[5] == 254 and bitmap else (position, size)
            if number == 6 and start[5] == 0:
                bitmap = position, size
            if number == 7:
                maps.append(dict(sections))
            position += size
        return length, maps

    @contextmanager
    def _handle(self, offset: int, part: int) -> Iterator[Any]:
        """Hand ecCodes a message of just that map."""
        with _decoding():
            length, maps = self._sections(offset)
            if len(maps) == 1:
                content = self._bytes(offset, length)
            else:
                body = b"".join(self._bytes(*maps[part][number]) for number in sorted(maps[part]) if number) + _END
                content = self._bytes(offset, 8) + (16 + len(body)).to_bytes(8) + body
            handle = eccodes.codes_new_from_message(content)
            try:
                yield handle
            finally:
                eccodes.codes_release(handle)

    def _message(self, offset: int, part: int, sections: Sections) -> Message | None:
        first, lead, stated_end = self._bytes(*sections[1]), None, None
        if sections[0][1] != 16:
            year, month, day, hour, minute = first[12:17]
            run = datetime(100 * (first[24] - 1) + year, month, day, hour, minute)
            timeless = first[:12] + first[17:24] + first[25:] + self._bytes(*sections.get(2, (0, 0)))
        else:
            run = datetime(*_DATE.unpack_from(first, 12))
            product, lead, stated_end = self._product(offset, part, self._bytes(*sections[4]))
            others = self._bytes(offset + 6, 1) + self._bytes(*sections.get(2, (0, 0))) + self._bytes(*sections[3])
            timeless = first[:12] + first[19:] + others + product
        if timeless not in _headers:
            if len(_headers) >= _KEPT_HEADERS:
                _headers.clear()
            with self._handle(offset, part) as handle:
                is_map = _optional(handle, "gridType", str) != "sh"
                _headers[timeless] = _header_and_timing(handle) if is_map else None
        if (known := _headers[timeless]) is None:
            return None
        return Message(known[0], offset, part, run, *_interval(known[1], run, lead, stated_end))

    def _product(self, offset: int, part: int, section: bytes) -> tuple[bytes, int, datetime | None]:
        """Return edition 2's product definition without its times, its lead time, and the end that it states."""
        template = section[7:9], len(section)
        if template not in _time_positions:
            with self._handle(offset, part) as handle:
                _time_positions[template] = (
                    _position(handle, "forecastTime"),
                    _position(handle, "yearOfEndOfOverallTimeInterval"),
                )
        lead_at, end_at = _time_positions[template]
        timeless, lead, end = bytearray(section), 0, None
        if lead_at:
            lead = int.from_bytes(section[lead_at : lead_at + 4])
            lead = _SIGN - lead if lead & _SIGN else lead
            timeless[lead_at : lead_at + 4] = bytes(4)
        if end_at:
            with suppress(ValueError):
                end = datetime(*_DATE.unpack_from(section, end_at))
            timeless[end_at : end_at + _DATE.size] = bytes(_DATE.size)
        return bytes(timeless), lead, end


def _decoding() -> Any:
    errors = eccodes.CodesInternalError, ValueError, LookupError, OverflowError, struct.error
    return decoding("GRIB that ecCodes knows", *errors, more_advice=_IF_SOUND)


def _optional(handle: Any, key: str, kind: type = int) -> Any:
    """Return a key's value, or None if the message has no such key or leaves it missing."""
    if not eccodes.codes_is_defined(handle, key):
        return None
    value = eccodes.codes_get_array(handle, key, kind)[0] if kind is float else eccodes.codes_get(handle, key, kind)
    return None if value in (eccodes.CODES_MISSING_LONG, eccodes.CODES_MISSING_DOUBLE) else kind(value)


def _position(handle: Any, key: str) -> int:
    """Return where a key lies in the product definition, or 0 if the template lacks it."""
    if not eccodes.codes_is_defined(handle, key):
        return 0
    return max(0, int(eccodes.codes_get_offset(handle, key) - eccodes.codes_get_offset(handle, "section4Length")))


def _name(handle: Any) -> str:
    """Return the name that cfgrib gives the variable, or its numbers in the code tables if it has none."""
    for key in ("cfVarName", "shortName"):
        if (name := _optional(handle, key, str)) not in (None, "unknown", "~"):
            return str(name)
    keys = ("discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter")
    codes = (_optional(handle, key) for key in keys)
    return "_".join(["parameter", *(str(code) for code in codes if code is not None)])


def _header_and_timing(handle: Any) -> tuple[Header, _Timing]:
    def text(key: str) -> str:
        return _optional(handle, key, str) or ""

    if text("edition") == "2" and not eccodes.codes_is_defined(handle, "parameterCategory"):
        raise DataError(
            f"a message has the product template {text('productDefinitionTemplateNumber')}, which ecCodes does not "
            "know.\nUse the tools of those who made it to convert it to NetCDF."
        )
    if not eccodes.codes_is_defined(handle, _END.decode()):
        raise ValueError("ecCodes lacks a template of a message, such as that of a grid which it only names")
    level_type, step_type = text("typeOfLevel"), text("stepType")
    if level_type == "unknown":
        code = _optional(handle, "typeOfFirstFixedSurface") or _optional(handle, "indicatorOfTypeOfLevel")
        level_type = f"level{code or ''}"
    levels = {key: _optional(handle, key, float) for key in _AXES}
    levels[level_type or "level"] = _optional(handle, "level", float) or 0
    if _optional(handle, "bottomLevel", float) != _optional(handle, "topLevel", float):
        levels["bottomLevel"] = _optional(handle, "bottomLevel", float)
    stated = {key: int(value) if value % 1 == 0 else value for key, value in levels.items() if value is not None}
    if text("dataType") in _STATISTICS_OF_ENSEMBLES and "derivedForecast" not in stated:
        stated["dataType"] = text("dataType")
    timing = _timing_1(handle) if eccodes.codes_get_long(handle, "edition") == 1 else _timing_2(handle)
    timing = timing._replace(month=_optional(handle, "verifyingMonth") or 0)
    header = Header(
        name=_name(handle),
        long_name=text("name"),
        wmo_name=text("parameterName"),
        units=text("units"),
        level_type=level_type,
        step_type=step_type,
        levels=tuple(stated.items()),
        grid=text("md5GridSection") + text("gridDefinition"),
        # The template of polar stereographic grids in edition 2 has this flag, and no key `uvRelativeToGrid` for it.
        has_grid_axes=bool((_optional(handle, "resolutionAndComponentFlags") or 0) & _ALONG_GRID_AXES),
        is_seasonal=bool(timing.month),
    )
    return header, timing


def _timing_1(handle: Any) -> _Timing:
    """Edition 1 has many ways to state a range, which ecCodes knows. Only months are counted here."""
    unit = eccodes.codes_get_long(handle, "unitOfTimeRange")
    unit = unit if unit in _MONTHS_IN_UNIT else _SECONDS
    eccodes.codes_set_long(handle, "stepUnits", unit)
    start, end = (eccodes.codes_get_long(handle, key) for key in ("startStep", "endStep"))
    return _Timing(unit, start, unit, end - start)


def _timing_2(handle: Any) -> _Timing:
    unit = _optional(handle, "indicatorOfUnitOfTimeRange")
    unit = _HOURS if unit is None else unit
    ranges = _optional(handle, "numberOfTimeRange")
    if not ranges:
        return _Timing(unit, 0, _HOURS, 0)
    # With several ranges, or one that runs over the starts of forecasts, a length is not that of the whole interval.
    if ranges > 1 or _optional(handle, "typeOfTimeIncrement") == 1:
        return _Timing(unit, 0, _HOURS, None)
    length = _optional(handle, "lengthOfTimeRange")
    is_stated = length is not None and not length & _SIGN
    return _Timing(unit, 0, _optional(handle, "indicatorOfUnitForTimeRange"), length if is_stated else None)


def _interval(
    timing: _Timing, run: datetime, lead: int | None, stated_end: datetime | None
) -> tuple[datetime, datetime]:
    if timing.month:
        start = datetime(timing.month // 100, timing.month % 100, 1)
        return start, _later(start, 1, 3)
    start = _later(run, timing.start if lead is None else lead, timing.unit)
    end = _later(start, timing.length or 0, timing.length_unit)
    if stated_end is None or stated_end < start:
        return start, end
    # A month may be given a length of 30 days. An end that is further off was left behind when the date was rewritten.
    return start, stated_end if timing.length is None or abs(stated_end - end) <= (end - start) / 10 else end


def _later(moment: datetime, count: int, unit: int) -> datetime:
    """Return the moment so many units later. Months are those of the calendar, where ecCodes counts 30 days."""
    if count == 0:
        return moment
    if unit in _SECONDS_IN_UNIT:
        return moment + timedelta(seconds=count * _SECONDS_IN_UNIT[unit])
    if unit not in _MONTHS_IN_UNIT:
        raise ValueError(f"{unit} is no code for a unit of time")
    year, month = divmod(12 * moment.year + moment.month - 1 + count * _MONTHS_IN_UNIT[unit], 12)
    return moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))


def _in_rows(handle: Any, values: NDArray[Any], alternate: bool = False) -> NDArray[Any]:
    """Return what comes in the order of scanning as (rows, columns) with x rising, if the grid has such rows."""
    columns, rows = (_optional(handle, key) or 0 for key in ("Ni", "Nj"))
    if rows * columns != values.size:
        return values
    by_column = _optional(handle, "jPointsAreConsecutive")
    values = values.reshape((columns, rows) if by_column else (rows, columns))
    if alternate:
        values[1::2] = values[1::2, ::-1]
    values = values.T if by_column else values
    return values[:, ::-1] if _optional(handle, "iScansNegatively") else values


def _projected_centres(handle: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Place a projected grid in any order of scanning. ecCodes takes some to go east and north, whatever they say."""
    import pyproj

    def number(*keys: str) -> float:
        return float(next(_optional(handle, key, float) for key in keys if eccodes.codes_is_defined(handle, key)))

    projection = pyproj.Proj(eccodes.codes_get_string(handle, "projString"))
    x, y = projection(number("longitudeOfFirstGridPointInDegrees"), number("latitudeOfFirstGridPointInDegrees"))
    columns, rows = np.arange(number("Nx", "Ni")), np.arange(number("Ny", "Nj"))
    columns = columns - columns[-1] if number("iScansNegatively") else columns
    rows = rows if number("jScansPositively") else -rows
    width = number("DxInMetres", "DiInMetres", "xDirectionGridLengthInMetres")
    height = number("DyInMetres", "DjInMetres", "yDirectionGridLengthInMetres")
    eastings, northings = np.meshgrid(x + width * columns, y + height * rows)
    longitude, latitude = projection(eastings, northings, inverse=True)
    return latitude, longitude % 360
