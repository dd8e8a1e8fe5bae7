"""What stored numbers mean: fill values, valid ranges, packing and quantities (CF 2.5.1, 3.5, 7.3 and 8.1)."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.field import RecordTimes, StoredMap, quantity_in
from datakiln.grid.format import Quantity
from datakiln.grid.formats.stored import NamedArray, Region, without_group

Limits = tuple[float, float]
NO_LIMITS = (-math.inf, math.inf)

_DIRECTION = re.compile(r"\w+_direction(_at_\w+)?|direction_of_\w+")
_CELL_METHOD = re.compile(r"((?:\S+: *)+)(\w+)")


class Packing:
    """Tells which stored values of one array are observations, and how to unpack them.

    Fill values and limits are tested on the stored values, since unpacking rounds.
    """

    def __init__(self, array: NamedArray) -> None:
        self._array = array
        self._dtype = _meant_type(array)
        scale, offset = (_packing_attribute(array, name) for name in ("scale_factor", "add_offset"))
        self.scale = 1.0 if scale is None else float(scale)
        self.offset = 0.0 if offset is None else float(offset)
        self._unpacked_type = _unpacked_type(array, scale, offset)
        self._fills = self._fill_values()
        self._limits = NO_LIMITS
        self.outside_count = 0
        """How many values the valid range has removed so far."""

    def apply_valid_range(self, samples: Iterable[NDArray[Any]]) -> None:
        """Take values outside the array's valid range as missing from here on.

        `samples` yields stored values. It is used only where the limits might be either packed or physical.
        """
        readings = self._readings_of_limits()
        self._limits = readings[0]
        if len(readings) == 1:
            return
        for sample in map(self.stored_map, samples):
            if (values := sample.values[self._is_filled(sample.values)]).size:
                keeps_most = [np.mean((values >= low) & (values <= high)) > 0.5 for low, high in readings]
                self._limits = readings[1] if keeps_most == [False, True] else readings[0]
                break
        self.outside_count = 0

    @property
    def blank(self) -> Any:
        """A stored value that counts as missing, if there is one."""
        fills = np.array(self._fills, self._dtype).view(self._array.dtype)
        return np.nan if self._dtype.kind == "f" else fills[0] if len(fills) else None

    @property
    def physical_limits(self) -> Limits:
        """The valid range in the values' own units."""
        low, high = sorted(float(limit) * self.scale + self.offset for limit in self._limits)
        return low, high

    def stored_map(self, stored: NDArray[Any]) -> StoredMap:
        """Return the stored values, of any shape and not copied, with the mask of those that are observations."""
        values = stored.view(self._dtype)
        observed = self._is_filled(values)
        if self._limits != NO_LIMITS:
            before = np.count_nonzero(observed)
            observed &= values >= self._limits[0]
            observed &= values <= self._limits[1]
            self.outside_count += int(before - np.count_nonzero(observed))
        return StoredMap(values, observed, self.scale, self.offset, self._unpacked_type)

    def _is_filled(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Return where `values` hold neither NaN nor a fill value."""
        tests = [values != fill for fill in self._fills]
        if self._dtype.kind == "f":
            tests.append(~np.isnan(values))
        filled = np.asarray(tests.pop()) if tests else np.ones(values.shape, bool)
        for test in tests:
            filled &= test
        return filled

    def _fill_values(self) -> list[Any]:
        attributes = self._array.attributes
        stated = [attributes.get("_FillValue", self._array.default_fill), attributes.get("missing_value")]
        if self.scale != 1 and _stated_limits(self._array) == NO_LIMITS:
            stated.append(attributes.get("flag_values"))  # Such as 254 for land, among sea ice in hundredths.
        fills = {self._as_stored(number) for attribute in stated for number in _numbers(attribute).tolist()}
        if self._dtype.kind == "f":
            return [fill for fill in fills if not math.isnan(fill)]
        possible = np.iinfo(self._dtype)
        return [int(fill) for fill in fills if possible.min <= fill <= possible.max and fill == int(fill)]

    def _as_stored(self, number: float) -> float:
        """Return what `number`, from an attribute, is when it is written to the array."""
        if self._dtype.kind == "f":
            with np.errstate(over="ignore"):
                return float(self._dtype.type(number))
        if self._dtype.kind == "u" and self._array.dtype.kind == "i" and number < 0:
            # A classic file has no unsigned types, so 250 is written as the byte -6, in the attributes too.
            return number + (1 << 8 * self._dtype.itemsize)
        return number

    def _readings_of_limits(self) -> list[Limits]:
        """Return the valid range in stored units: the usual reading, and then another if the file allows one."""
        if not (types := [end.dtype for end in _limit_attributes(self._array) if end.size == 1]):
            return [NO_LIMITS]
        low, high = _stated_limits(self._array)
        as_packed = _ordered(self._as_stored(low), self._as_stored(high))
        if (self.scale, self.offset) == (1, 0) or self.scale == 0:
            return [self._tightened(as_packed)]
        # Half a step of room keeps a value at the very limit, whichever way its packing was rounded.
        room = 0.5 if self._dtype.kind != "f" else 0
        low, high = _ordered((low - self.offset) / self.scale, (high - self.offset) / self.scale)
        packed, physical = self._tightened(as_packed), self._tightened((low - room, high + room))
        if types[0].kind == "f":
            return [physical, packed] if self._dtype.kind == "f" else [physical]
        return [packed] if types[0] in (self._dtype, self._array.dtype) else [packed, physical]

    def _tightened(self, limits: Limits) -> Limits:
        """Return the limits as whole numbers if the values are, so that comparing them converts nothing."""
        low, high = (absent if math.isnan(limit) else limit for limit, absent in zip(limits, NO_LIMITS, strict=True))
        if self._dtype.kind == "f":
            return low, high
        return math.ceil(low) if math.isfinite(low) else low, math.floor(high) if math.isfinite(high) else high


def coordinate_values(array: NamedArray, region: Region | None = None) -> NDArray[Any]:
    """Return a coordinate's unpacked values, with NaN for missing ones, or its text.

    Valid ranges are ignored: many files state -180 to 180 for longitudes that run from 0 to 360.
    """
    stored = array.read(region)
    if array.is_text:
        return stored
    packed = Packing(array).stored_map(stored)
    if stored.dtype.kind == "f" or (packed.scale, packed.offset) != (1, 0):
        return packed.physical()
    return np.where(packed.observed, packed.values, np.nan).astype(np.float64)


def is_packed(array: NamedArray) -> bool:
    """Return whether the stored numbers are scaled or offset to give the values."""
    scale, offset = (_numbers(array.attributes.get(name)) for name in ("scale_factor", "add_offset"))
    return bool((scale != 1).any() or offset.any())


def quantity_of(array: NamedArray, time_names: Iterable[str], times: RecordTimes | None) -> Quantity:
    """Return what the attributes say that the values are. `time_names` are what `cell_methods` may call the time."""
    if _holds_classes(array):
        return "class"
    if by_units := quantity_in(array.text("units")):
        return by_units
    if _DIRECTION.fullmatch(array.text("standard_name")):
        return "angle"
    has_bounds = times is not None and times.bounds is not None
    if array.text("GRIB_stepType") == "accum" or (has_bounds and _method_over(array, time_names) == "sum"):
        return "running_total" if times and times.share_a_start else "total"
    return "plain"


def statistic_of(array: NamedArray, time_names: Iterable[str]) -> Literal["instant", "mean", ""]:
    """Return whether the attributes say that a record is the value at a moment, or a mean over time."""
    method = _method_over(array, time_names) or array.text("GRIB_stepType")
    return "instant" if method in ("point", "instant") else "mean" if method.startswith(("mean", "avg")) else ""


def _method_over(array: NamedArray, time_names: Iterable[str]) -> str:
    """Return the last of the `cell_methods` that was applied over time, such as "sum"."""
    names = {"time", *map(without_group, time_names)}
    methods = _CELL_METHOD.findall(re.sub(r"\(.*?\)", "", array.text("cell_methods")))
    over_time = [method for axes, method in methods if names.intersection(axes.replace(":", " ").split())]
    return str(over_time[-1]).lower() if over_time else ""


def _holds_classes(array: NamedArray) -> bool:
    """Flags beside a scale, or outside the valid range, only mark the gaps in a measurement."""
    if is_packed(array) or not {"flag_values", "flag_masks"} & array.attributes.keys():
        return False
    flags, (low, high) = _numbers(array.attributes.get("flag_values")), _stated_limits(array)
    return not flags.size or high < low or bool(((low <= flags) & (flags <= high)).any())


def _limit_attributes(array: NamedArray) -> list[NDArray[Any]]:
    """Return the lower and the upper end of the valid range, each of which is empty unless it is stated."""
    both = _numbers(array.attributes.get("valid_range"))
    if both.size == 2:
        return [both[:1], both[1:]]
    return [_numbers(array.attributes.get(name)) for name in ("valid_min", "valid_max")]


def _stated_limits(array: NamedArray) -> Limits:
    low, high = _limit_attributes(array)
    return low.item() if low.size == 1 else -math.inf, high.item() if high.size == 1 else math.inf


def _ordered(first: float, second: float) -> Limits:
    return (second, first) if first > second else (first, second)


def _numbers(attribute: Any) -> NDArray[Any]:
    """Return the numbers in an attribute, which some files write as text. There are none if it is absent."""
    if isinstance(attribute, str):
        with suppress(ValueError):
            return np.array([float(word.removesuffix("f")) for word in attribute.replace(",", " ").split()])
    numbers = np.ravel(attribute)
    return numbers if numbers.dtype.kind in "fiu" else np.empty(0)


def _packing_attribute(array: NamedArray, name: str) -> Any:
    if name not in array.attributes:
        return None
    if (numbers := _numbers(array.attributes[name])).size != 1 or not np.isfinite(numbers[0]):
        raise DataError(
            f"the `{name}` of `{array.name}` is {array.text(name)!r:.40}, which is not one number.\n"
            f"Correct it: `ncatted -a {name},{array.name},o,d,NUMBER FILE`."
        )
    return numbers[0]


def _meant_type(array: NamedArray) -> np.dtype[Any]:
    """Return the stored type, with the sign that the attribute `_Unsigned` gives it."""
    kind = {"true": "u", "false": "i"}.get(array.text("_Unsigned").lower())
    if array.dtype.kind == "b":
        return np.dtype(np.uint8)
    return np.dtype(f"{kind}{array.dtype.itemsize}") if kind and array.dtype.kind in "iu" else array.dtype


def _unpacked_type(array: NamedArray, scale: Any, offset: Any) -> type[np.floating[Any]]:
    """Return the type in which xarray unpacks such an array, so that the values equal its own to the last bit."""
    size, is_float = array.dtype.itemsize, array.dtype.kind == "f"
    if scale is None and offset is None:
        has_fill = "_FillValue" in array.attributes or "missing_value" in array.attributes
        single = size <= 4 if is_float else size <= 2 and has_fill
    elif offset is None:
        single = scale.dtype == np.float32
    else:
        single = scale is not None and scale.dtype == offset.dtype == np.float32 and (is_float or size != 4)
    return np.float32 if single else np.float64
