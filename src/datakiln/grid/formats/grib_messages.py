"""The messages of a GRIB file, of either edition: what each one holds, its values, and its grid."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, BinaryIO, NamedTuple

import eccodes
import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import decoding

_IF_SOUND = " If that changes nothing, it may use a local template: convert it to NetCDF with its maker's tools."
_EPOCH = datetime(1970, 1, 1)
TIME_UNITS = "seconds since 1970-01-01"

_OVER_AN_INTERVAL = ("accum", "avg", "max", "min")
_OTHER_AXES = ("number", "directionNumber", "frequencyNumber", "percentileValue")
_SECONDS = 13
"""GRIB's code for steps that are counted in seconds."""
_ABSENT = float(np.finfo(np.float32).max)
"""What ecCodes is told to write where a value is missing. Its own choice, 9999, may well be a value."""

_grids: dict[str, "GribGrid"] = {}


class Quantity(NamedTuple):
    """What the messages of one variable have in common. The first four tell variables of one name apart."""

    name: str
    level_type: str
    step_type: str
    grid: str
    """The digest of the grid's description."""
    long_name: str
    units: str


@dataclass(frozen=True, slots=True)
class Message:
    """One map: where it is in the file, and where it belongs. Times are in `TIME_UNITS`."""

    offset: int
    part: int
    """Its position among the fields of a GRIB 2 message that holds several."""
    quantity: Quantity
    levels: tuple[tuple[str, float], ...]
    """Its value along each axis besides time and place, by the names that cfgrib gives them."""
    reference_time: int
    valid_time: int
    interval: int
    """The seconds before `valid_time` over which it is a sum, a mean or an extreme; 0 for an instant."""
    forecast_month: int
    """For a seasonal forecast's monthly mean, its month, with 1 for that of `reference_time`; else 0."""


class GribGrid(NamedTuple):
    """Two axes for a regular grid; else the place of each value, in two dimensions or, without rows, in one."""

    latitude: NDArray[np.float64]
    longitude: NDArray[np.float64]
    shape: tuple[int, ...]
    has_axes: bool


class MessageFile:
    """An open GRIB file. It is read through ecCodes, which writes no index beside it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def messages(self) -> list[Message]:
        """Return every message that holds a map, without decoding values. Spherical harmonics are left out."""
        found: list[Message] = []
        previous, part = -1, 0
        with self._handles_from(0) as handles:
            for handle in handles:
                offset = eccodes.codes_get_long(handle, "offset")
                previous, part = offset, part + 1 if offset == previous else 0
                if _optional(handle, "gridType", str) != "sh":
                    found.append(_message(handle, offset, part))
        return found

    def grid(self, message: Message) -> GribGrid:
        if message.quantity.grid not in _grids:
            with self._handle_of(message) as handle:
                _grids[message.quantity.grid] = _grid(handle)
        return _grids[message.quantity.grid]

    def point_count(self, message: Message) -> int:
        with self._handle_of(message) as handle:
            return int(eccodes.codes_get_long(handle, "numberOfPoints"))

    def values(self, message: Message) -> NDArray[np.float32]:
        """Return a message's values in the shape of its grid, with NaN for missing ones."""
        shape = self.grid(message).shape
        with self._handle_of(message) as handle:
            eccodes.codes_set_double(handle, "missingValue", _ABSENT)
            values: NDArray[np.float32] = eccodes.codes_get_values(handle).astype(np.float32).reshape(shape)
            if len(shape) == 2 and _optional(handle, "alternativeRowScanning"):
                values[1::2] = values[1::2, ::-1]
        values[values == _ABSENT] = np.nan
        return values

    @contextmanager
    def _handle_of(self, message: Message) -> Iterator[Any]:
        with self._handles_from(message.offset) as handles:
            yield next(handle for part, handle in enumerate(handles) if part == message.part)

    @contextmanager
    def _handles_from(self, offset: int) -> Iterator[Iterator[Any]]:
        """Give the fields from an offset on. Each is released when the next is asked for, or at the end."""
        held: list[Any] = []

        def handles() -> Iterator[Any]:
            while (handle := eccodes.codes_grib_new_from_file(self._file)) is not None:
                held.append(handle)
                yield handle
                eccodes.codes_release(held.pop())

        self._file.seek(offset)
        # Without this, only the first field of a message is seen, such as the eastward of two winds.
        eccodes.codes_grib_multi_support_on()
        try:
            with decoding("GRIB that ecCodes knows", eccodes.CodesInternalError, ValueError, more_advice=_IF_SOUND):
                yield handles()
        finally:
            for handle in held:
                eccodes.codes_release(handle)
            eccodes.codes_grib_multi_support_reset_file(self._file)
            eccodes.codes_grib_multi_support_off()


def _optional(handle: Any, key: str, kind: type = int) -> Any:
    return eccodes.codes_get(handle, key, kind) if eccodes.codes_is_defined(handle, key) else None


def _seconds(date: int, clock: int) -> int:
    """Return the time of a date such as 20010403 and a clock such as 1230."""
    moment = datetime(date // 10_000, date // 100 % 100, date % 100, clock // 100, clock % 100)
    return (moment - _EPOCH) // timedelta(seconds=1)


def _name(handle: Any) -> str:
    """Return the name that cfgrib gives the variable, or its numbers in the code tables if it has none."""
    for key in ("cfVarName", "shortName"):
        if (name := _optional(handle, key, str)) not in (None, "unknown", "~"):
            return str(name)
    keys = ("discipline", "parameterCategory", "parameterNumber", "table2Version", "indicatorOfParameter")
    return "_".join(["parameter", *(str(code) for key in keys if (code := _optional(handle, key)) is not None)])


def _message(handle: Any, offset: int, part: int) -> Message:
    keys = ("typeOfLevel", "stepType", "md5GridSection", "name", "units")
    quantity = Quantity(_name(handle), *(_optional(handle, key, str) or "" for key in keys))
    if quantity.level_type == "unknown":
        codes = (_optional(handle, key) for key in ("typeOfFirstFixedSurface", "indicatorOfTypeOfLevel"))
        quantity = quantity._replace(level_type=f"level{next(filter(None, codes), '')}")
    levels = [(key, value) for key in _OTHER_AXES if (value := _optional(handle, key)) is not None]
    levels.append((quantity.level_type, _optional(handle, "level", float) or 0.0))
    reference, valid = (
        _seconds(eccodes.codes_get_long(handle, f"{kind}Date"), eccodes.codes_get_long(handle, f"{kind}Time"))
        for kind in ("data", "validity")
    )
    interval = forecast_month = 0
    if month := _optional(handle, "verifyingMonth"):
        # A seasonal forecast's monthly mean is valid at the month's end, and names the month in this key.
        valid = _seconds((month + 1 if month % 100 < 12 else month + 89) * 100 + 1, 0)
        interval = valid - _seconds(month * 100 + 1, 0)
        start = _EPOCH + timedelta(seconds=reference)
        forecast_month = 12 * (month // 100 - start.year) + month % 100 - start.month + 1
    elif quantity.step_type in _OVER_AN_INTERVAL:
        eccodes.codes_set_long(handle, "stepUnits", _SECONDS)
        interval = eccodes.codes_get_long(handle, "endStep") - eccodes.codes_get_long(handle, "startStep")
    return Message(offset, part, quantity, tuple(levels), reference, valid, interval, forecast_month)


def _grid(handle: Any) -> GribGrid:
    try:
        latitude, longitude = (eccodes.codes_get_double_array(handle, key) for key in ("latitudes", "longitudes"))
    except eccodes.CodesInternalError as error:
        raise DataError(
            f"ecCodes cannot place its grid, of the type `{_optional(handle, 'gridType', str)}` ({error}).\n"
            "Download it on a grid of latitudes and longitudes, or convert it to one with its maker's tools."
        ) from None
    columns, rows = (_optional(handle, key) or 0 for key in ("Ni", "Nj"))
    if rows * columns != latitude.size:
        return GribGrid(latitude, longitude, latitude.shape, False)
    by_column = _optional(handle, "jPointsAreConsecutive")
    shape = (columns, rows) if by_column else (rows, columns)
    latitude, longitude = latitude.reshape(shape), longitude.reshape(shape)
    if eccodes.codes_get_string(handle, "gridType") in ("regular_ll", "regular_gg") and not by_column:
        return GribGrid(latitude[:, 0].copy(), longitude[0].copy(), shape, True)
    return GribGrid(latitude, longitude, shape, False)
