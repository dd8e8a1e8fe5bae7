"""Gathers the numbers that describe each whole run: from its path, from tables, and from files of its own."""

import csv
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from datakiln.core.errors import DataError, did_you_mean, prefixed, warn
from datakiln.core.wording import size_text
from datakiln.mesh.format import storable_name
from datakiln.mesh.run_options import PARAMETERS_FILE, ParameterFiles, ParameterOptions, RunLabel
from datakiln.mesh.wording import first_few

Parameters = dict[str, dict[str, list[float]]]
"""Each parameter's components, by the run's name and then by its own."""
Row = Mapping[str, Any]
"""A run's values by column. Each is a number, a list of numbers, or whatever else the file holds there."""

MAX_TABLE_BYTES = 100_000_000
# Two values of one parameter agree if they differ by no more than this share, which is float32's rounding.
ROUNDING = 1e-6
# Whether `1,500` is one and a half or fifteen hundred cannot be told, so such a column is refused and not left out.
_GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}([,.'\s]\d{3})+([.,]\d+)?|[-+]?\d+,\d+")


def write_parameters(files: Sequence[Path], options: ParameterOptions, out: Path) -> None:
    """Write the runs' parameters as JSON into the folder `out`."""
    (out / PARAMETERS_FILE).write_text(json.dumps(gather_parameters(files, options)), encoding="ascii")


def gather_parameters(files: Sequence[Path], options: ParameterOptions) -> Parameters:
    """Return every run's parameters. `files` are the tables and files that the options refer to by their places."""
    runs = options.runs
    parameters: Parameters = {run.name: {} for run in runs}
    for name, _ in runs[0].placeholders:
        numbers = [_numbers(_value(dict(run.placeholders).get(name, ""))) for run in runs]
        for run, number in zip(runs, numbers, strict=True):
            parameters[run.name] |= {name: number} if number and all(numbers) else {}
    for entry in options.entries:
        paths = [files[place] for place in entry.files]
        if entry.key:
            paths, rows = paths * len(runs), _rows_of_runs(paths[0], entry.key, runs)
        else:
            rows = list(map(_only_row, paths))
        for column in _kept_columns(rows, entry, paths[0]):
            for run, path, row in zip(runs, paths, rows, strict=True):
                with prefixed(f"{path}, run {run.name}"):
                    _add(parameters[run.name], column, row.get(column, ""))
    return parameters


def agree(first: Sequence[float], second: Sequence[float]) -> bool:
    """Say whether two values of a parameter are equal but for rounding."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(math.isclose(*pair, rel_tol=ROUNDING) for pair in pairs)


def read_table(path: Path, key: Sequence[str] = ()) -> list[Row]:
    """Return the rows of a CSV file.

    Its header is the first line with the columns of `key`, in any letter case, or else the first of all.
    """
    lines = [line for line in _text_of(path).splitlines() if line.strip(",;\t ")]
    delimiter = max("\t;,", key=lambda delimiter: sum(delimiter in line for line in lines))
    try:
        table = [
            [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise DataError(f"{path} is no CSV file: {error}.\nSave it again.") from None
    spelled = {column.casefold(): column for column in key}
    start = next((number for number, row in enumerate(table) if spelled.keys() <= set(map(str.casefold, row))), None)
    if start is None:
        columns = table[0] if table else []
        missing = next((column for column in key if column not in columns), "")
        raise DataError(f"{path} has no column `{missing}`. {did_you_mean(missing, columns)}\nCorrect `key`.")
    header, *rows = table[start:]
    if not set(key) <= set(header):
        header = [spelled.get(column.casefold(), column) for column in header]
    if twice := [column for column in header if column and header.count(column) > 1]:
        raise DataError(f"{path} has two columns `{twice[0]}`.\nRename one.")
    for row in rows:
        if any(row[len(header) :]):
            raise DataError(f"{path}: the row that begins with `{row[0]}` is longer than the header.\nCorrect it.")
    # Spreadsheets that write a decimal comma set the columns apart with semicolons.
    point = "," if delimiter == ";" else "."
    return [{name: _value(text, point) for name, text in zip(header, row, strict=False) if name} for row in rows]


def _text_of(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(
            f"{path} is larger than parameters may be ({size_text(MAX_TABLE_BYTES)}). Is it the right file?"
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not text in UTF-8.\nSave it as CSV or JSON in that encoding.") from None


def _value(text: str, decimal_point: str = ".") -> int | float | str:
    """Return the number that a text spells, or else the text. Python would also read `1_2` as a number."""
    for number in (int, float) if "_" not in text else ():
        with suppress(ValueError):
            return number(text.replace(decimal_point, ".").replace("\N{MINUS SIGN}", "-"))
    return text


def _numbers(value: Any) -> list[float] | None:
    """Return a finite number or a list of such as floats, and None for anything else."""
    values = value if isinstance(value, list) else [value]
    is_numeric = values and all(isinstance(number, int | float) and abs(number) < 1e38 for number in values)
    return list(map(float, values)) if is_numeric else None


def _only_row(path: Path) -> Row:
    """Return what a run's own file holds: a JSON object, or the one row of a CSV file."""
    if path.suffix.lower() != ".json":
        rows: list[Any] = read_table(path)
    else:
        try:
            rows = [json.loads(_text_of(path))]
        except (json.JSONDecodeError, RecursionError) as error:
            raise DataError(f"{path} is not JSON: {error}.\nCorrect it.") from None
    if len(rows) != 1 or not isinstance(rows[0], dict):
        raise DataError(
            f"{path} is neither a header and one row, nor a JSON object.\n"
            "If it has a row for each run, write `{table: ..., key: ...}` in `parameters`."
        )
    return {name: _value(value) if isinstance(value, str) else value for name, value in rows[0].items()}


def _rows_of_runs(path: Path, key: tuple[str, ...], runs: Sequence[RunLabel]) -> list[Row]:
    """Return each run's row of a table."""
    by_key: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in read_table(path, key):
        by_key[tuple(row.get(column) for column in key)].append(row)
    found = {run.name: next(filter(None, map(by_key.get, _keys_of(run, key))), []) for run in runs}
    if missing := [name for name, rows in found.items() if not rows]:
        raise DataError(
            f"{path} has no row whose `{', '.join(key)}` names these runs: {first_few(missing, 100)}.\n"
            "Add the rows, correct `key`, or name the runs in `exclude`."
        )
    if twice := [name for name, rows in found.items() if any(row != rows[0] for row in rows[1:])]:
        raise DataError(f"{path} has rows that differ for the same run: {first_few(twice, 100)}.\nKeep one for each.")
    return [rows[0] for rows in found.values()]


def _keys_of(run: RunLabel, key: tuple[str, ...]) -> Iterator[tuple[Any, ...]]:
    """Yield what the columns of `key` may hold for a run, the most exact first. `007` and `7.0` are both 7."""
    values = dict(run.placeholders)
    if values.keys() >= set(key):
        yield tuple(_value(values[column]) for column in key)
    elif len(values) == len(key):
        yield tuple(map(_value, values.values()))
    for text in (run.name, "/".join(run.path), *run.path, Path(run.path[-1]).stem):
        yield (_value(text),)


def _kept_columns(rows: Sequence[Row], entry: ParameterFiles, path: Path) -> Sequence[str]:
    """Return the columns that `columns` names, or else those that hold a number for any run."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    for column in entry.columns or ():
        if column not in columns:
            raise DataError(f"{path} has no column `{column}`. {did_you_mean(column, columns)}\nCorrect `columns`.")
    if entry.columns:
        return entry.columns
    numeric = [column for column in columns if any(_is_meant_as_number(row.get(column)) for row in rows)]
    if texts := [column for column in columns if column not in (*numeric, *(entry.key or ()))]:
        example = f"`{texts[0]}` is {rows[0].get(texts[0], '')!r:.40}"
        if not set(numeric) - set(entry.key or ()):
            raise DataError(f"{path} holds no parameters: {example}.\nWrite numbers, with a decimal point.")
        warn(f"these columns of {path.name} hold no numbers, and are left out: {first_few(texts, 20)} ({example}).")
    return [column for column in numeric if column not in (entry.key or ())]


def _is_meant_as_number(value: Any) -> bool:
    return bool(_numbers(value) or (isinstance(value, str) and _GROUPED_DIGITS.fullmatch(value)))


def _add(parameters: dict[str, list[float]], column: str, value: Any) -> None:
    """Add one of a run's parameters, unless it has an equal one of that name."""
    if (numbers := _numbers(value)) is None:
        raise DataError(
            f"`{column}` is {value!r:.40}, which is no finite number.\n"
            "Write it as in -1500.5, list the other columns in `columns`, or name the run in `exclude`."
        )
    if not agree(earlier := parameters.setdefault(storable_name(column), numbers), numbers):
        raise DataError(
            f"`{column}` is {value!r:.40}, and the run's path or another file gives {earlier[0]:g}.\n"
            "Rename the placeholder, or list the other columns in `columns`."
        )
