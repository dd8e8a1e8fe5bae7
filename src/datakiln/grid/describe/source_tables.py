"""What `datakiln inspect` shows of a source: its grid, its times, and its variables with their units and levels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datakiln.core.description import TextTable
from datakiln.core.wording import counted
from datakiln.grid.describe.guess.outline import files_text, outlines_of
from datakiln.grid.describe.guess.products import products_of
from datakiln.grid.sources.contents import (
    CurvilinearGrid,
    Places,
    RecordTimes,
    RectilinearGrid,
    ScatteredPoints,
    Variable,
)
from datakiln.grid.tables.snapping import spacing_of
from datakiln.grid.timeline import DAY, HOUR, Timeline, moment_text

MOST_LEVELS_SHOWN = 40


def source_tables(pattern: Path) -> list[TextTable]:
    """Describe one file by its groups of variables, or the files of a glob by the products that they make."""
    files = outlines_of(pattern, pattern)
    if len(files) == 1:
        contents = files[0].contents
        named = ", ".join(f"{name.strip()} ({role})" for role, name in contents.coordinates.items())
        return [
            table
            for number, group in enumerate(contents.groups)
            for table in _tables(
                [group.places],
                [group.times] if group.times else [],
                group.variables,
                [("coordinates", named)] if named and number == 0 else [],
            )
        ]
    return [
        table
        for product in products_of(files)
        for table in _tables(
            [file.places for file in product.files],
            product.times,
            list(product.variables.values()),
            [("files", files_text(product.files)), *([("dated by", str(product.pattern))] if product.pattern else [])],
        )
    ]


def _tables(
    places: Sequence[Places], times: Sequence[RecordTimes], variables: Sequence[Variable], more: list[tuple[str, str]]
) -> list[TextTable]:
    """`places` and `times` have an item for each file."""
    title, rows = _place_rows(places)
    dimensions = {name: values for each in variables for name, values in each.levels.items()}
    rows += _time_rows(times, isinstance(places[0], ScatteredPoints))
    rows += [(f"along {name}", _levels_text(values)) for name, values in dimensions.items()]
    listed = [(each.name, each.units, ", ".join(each.levels), _remark(each)) for each in variables]
    columns = ("variable", "units", "also along", "about")
    return [TextTable(title, [*rows, *more]), *([TextTable("Variables", listed, columns)] if listed else [])]


def _place_rows(places: Sequence[Places]) -> tuple[str, list[tuple[str, str]]]:
    first = places[0]
    if first is None:
        return "Series, without places", []
    if isinstance(first, RectilinearGrid):
        return "Gridded data", [("latitudes", _axis_text(first.latitude)), ("longitudes", _axis_text(first.longitude))]
    spread = [each for each in places if isinstance(each, CurvilinearGrid | ScatteredPoints)]
    ranges = {
        "latitudes": [end for each in spread for end in each.latitude_range],
        "longitudes": [end for each in spread for end in each.longitude_range],
    }
    rows = [(name, f"from {min(ends):g} to {max(ends):g}") for name, ends in ranges.items()]
    if isinstance(first, CurvilinearGrid):
        cells = "{:,} x {:,}, of about {:.2g} x {:.2g} degrees".format(*first.shape, *first.spacing)
        return "Curvilinear grid", [("cells", cells), *rows]
    count = sum(each.count for each in spread if isinstance(each, ScatteredPoints))
    return "Scattered points, for `points: true`", [("points", f"{count:,}"), *rows]


def _axis_text(values: Sequence[float]) -> str:
    if len(values) == 1:
        return f"1, at {values[0]:g}"
    spacing = spacing_of(np.array(values))
    return f"{len(values):,} from {values[0]:g} to {values[-1]:g}, " + (f"every {spacing:.4g}" if spacing else "uneven")


def _time_rows(times: Sequence[RecordTimes], are_points: bool) -> list[tuple[str, str]]:
    if not times:
        return [("times", "none")]
    if problem := next((each.problem for each in times if each.problem), None):
        return [("times", f"{counted(sum(each.count for each in times), 'record')} without dates: {problem}")]
    first, stamps = times[0], np.unique([stamp for each in times for stamp in each.stamps])
    if not len(stamps):
        return [("times", "none")]
    if first.precision in ("year", "month"):
        timeline = Timeline("year" if first.precision == "year" else "month", first.calendar)
        start, end = timeline.texts(timeline.steps_at(stamps[[0, -1]]))
    else:
        start, end = (moment_text(first.calendar, stamp) for stamp in stamps[[0, -1]].tolist())
    if are_points:
        text = f"from {start} to {end}, on {counted(len(np.unique(stamps // DAY)), 'day')}"
    elif len(stamps) == 1:
        text = f"1, at {start}"
    else:
        text = f"{len(stamps):,} from {start} to {end}, every {_duration_text(float(np.median(np.diff(stamps))))}"
    rows = [("times", text)]
    if first.bounds:
        rows.append(("each stands for", _duration_text(float(np.median(np.abs(np.diff(first.bounds)))), "1 ")))
    return rows + ([("calendar", first.calendar)] if first.calendar != "standard" else [])


def _duration_text(seconds: float, one: str = "") -> str:
    """Spell a time between records, such as "month" or "8 days". `one` goes before a single unit."""
    units = {"year": 365.2 * DAY, "month": 30.4 * DAY, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
    unit = next((name for name, length in units.items() if seconds >= 0.92 * length), "second")
    count = seconds / units[unit]
    return one + unit if abs(count - 1) < 0.08 else f"{count:.2g} {unit}s" if count < 10 else f"{count:.0f} {unit}s"


def _levels_text(values: Sequence[float | str]) -> str:
    shown = [f"{each:.6g}" if isinstance(each, float) else str(each) for each in values]
    if len(shown) > MOST_LEVELS_SHOWN:
        shown[MOST_LEVELS_SHOWN - 1 : -1] = ["..."]
    return f"{counted(len(values), 'value')}: {', '.join(shown)}"


def _remark(variable: Variable) -> str:
    if variable.problem:
        return f"cannot be read: {variable.problem.splitlines()[0]}"
    return "text, for `where`" if variable.is_text else variable.long_name
