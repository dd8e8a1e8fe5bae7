"""Columns as numbers, however they are stored or spelled."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MISSING_SPELLINGS = (
    *("", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing", "<na>", "\\n", "-", "--", ".", "?"),
    *("#n/a", "#div/0!", "#value!", "#num!"),
)
# Spreadsheets translate their error values: `#NV`, `#N/D`, `#WERT!`. `###` is a number that did not fit its cell.
_SPREADSHEET_ERROR = r"^#(\pL/?\pL|\S+[!?])$"
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_DECIMAL = r"^\s*[-+]?\d*MARK\d+([eE][-+]?\d+)?\s*$"
_COULD_BE_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}MARK\d{3}\s*$"


def plain_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return any(test(plain_type(kind)) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def as_text(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return array.dictionary.cast(pa.string()).take(array.indices)
    return array.cast(pa.string())


def as_floats(array: pa.Array) -> NDArray[Any]:
    """Of a column of numbers: float32 as it is, all else as float64, and NaN for null. It may be read-only."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.type not in (pa.float32(), pa.float64()):
        array = array.cast(pa.float64(), safe=False)
    # `to_numpy` imports pandas, which takes as long as a small stage does.
    validity, data = array.buffers()
    values = np.frombuffer(data or b"", f"f{array.type.byte_width}", len(array), array.offset * array.type.byte_width)
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(valid[array.offset :].view(bool), values, np.nan)


def parse_numbers(texts: pa.Array, decimal_comma: bool = False) -> tuple[pa.Array, NDArray[np.intp]]:
    """float64, with null for what is spelled as missing; and the rows that are neither that nor a number."""
    if decimal_comma:
        # A point then groups thousands or is a slip. Either way it must not pass for a decimal mark.
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64()), np.empty(0, np.intp)
    missing = pa.array([each.replace(".", "?") if decimal_comma else each for each in MISSING_SPELLINGS])
    spelled = pc.ascii_lower(pc.utf8_trim_whitespace(texts))
    spelled = pc.if_else(pc.is_in(spelled, missing), None, spelled)
    with suppress(pa.ArrowInvalid):
        return spelled.cast(pa.float64()), np.empty(0, np.intp)
    spelled = pc.replace_substring(spelled, "\u2212", "-")
    spelled = pc.if_else(pc.match_substring_regex(spelled, _SPREADSHEET_ERROR), None, spelled)
    good = pc.match_substring_regex(spelled, _NUMBER).fill_null(True)
    return pc.if_else(good, spelled, None).cast(pa.float64()), np.flatnonzero(as_floats(good) == 0)


def has_decimal_commas(columns: Iterable[pa.Array]) -> bool:
    """Whether more of these texts are sure to have a decimal comma than a decimal point. `1,234` is not sure."""

    def count(column: pa.Array, pattern: str, mark: str) -> int:
        return int(pc.match_substring_regex(column, pattern.replace("MARK", f"[{mark}]")).true_count)

    votes = (
        sign * (count(column, _DECIMAL, mark) - count(column, _COULD_BE_THOUSANDS, mark))
        for column in columns
        for mark, sign in ((",", 1), (".", -1))
    )
    return sum(votes) > 0
