"""Arrow columns as numbers or as text, however they are stored or spelled."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

LONGEST_TEXT = 128
"""Texts are cut to this length for NumPy, which gives every string of an array the room of the longest."""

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
    """Return the type of a column's values, which for a dictionary is not the column's own."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return any(test(plain_type(kind)) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))


def as_text(array: pa.Array) -> pa.Array:
    """Return a column as plain strings, also from a dictionary or from the string views that polars writes."""
    if pa.types.is_dictionary(array.type):
        return array.dictionary.cast(pa.string()).take(array.indices)
    return array.cast(pa.string())


def as_strings(array: pa.Array) -> NDArray[np.str_]:
    """Return a column of text as NumPy strings, without spaces around them, and with "" for null."""
    words = pc.dictionary_encode(as_text(array), "encode")
    distinct = np.array([(word or "").strip()[:LONGEST_TEXT] for word in words.dictionary.to_pylist()], np.str_)
    return distinct[as_integers(words.indices)]


def as_integers(array: pa.Array) -> NDArray[np.int64]:
    """Return a column of integers that has no nulls. The array is read-only."""
    array = array.cast(pa.int64())
    return np.frombuffer(array.buffers()[1] or b"", np.int64, len(array), 8 * array.offset)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """Return a one-dimensional array of numbers as a column, in which NaN stays NaN."""
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def as_floats(array: pa.Array) -> NDArray[Any]:
    """Return a column of numbers with NaN for null: float32 as it is, all else as float64. It may be read-only."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.type not in (pa.float32(), pa.float64()):
        array = array.cast(pa.float64(), safe=False)
    # The buffers are read directly because `to_numpy`, like `pa.array`, imports pandas: 0.3 s for every job.
    validity, data = array.buffers()
    values = np.frombuffer(data or b"", f"f{array.type.byte_width}", len(array), array.offset * array.type.byte_width)
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(valid[array.offset :].view(bool), values, np.nan)


def parse_numbers(texts: pa.Array, decimal_comma: bool = False) -> tuple[pa.Array, NDArray[np.intp]]:
    """Return the texts as float64, and the positions of those that are neither a number nor a word for missing.

    Both kinds of text that is no number become null.
    """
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
    """Say whether more of these texts are sure to have a decimal comma than a decimal point. `1,234` is not sure."""

    def count(column: pa.Array, pattern: str, mark: str) -> int:
        return int(pc.match_substring_regex(column, pattern.replace("MARK", f"[{mark}]")).true_count)

    votes = (
        sign * (count(column, _DECIMAL, mark) - count(column, _COULD_BE_THOUSANDS, mark))
        for column in columns
        for mark, sign in ((",", 1), (".", -1))
    )
    return sum(votes) > 0
