"""What `datakiln init` and `datakiln inspect` ask about a grid's sources and results."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.errors import DataError
from datakiln.core.manifest import read_manifest
from datakiln.core.wording import counted
from datakiln.grid.describe.products import named_files, pattern_of, products_of
from datakiln.grid.describe.proposal import propose_datasets
from datakiln.grid.describe.report import normalizer_table, splits_table
from datakiln.grid.field import Field, Level, RecordTimes
from datakiln.grid.format import META_FILE, NORMALIZER_FILE
from datakiln.grid.grid import Grid, GridAxis, Points, even_spacing
from datakiln.grid.normalizer import read_fit
from datakiln.grid.read.split_files import read_meta, split_files
from datakiln.grid.timeline import DAY, HOUR, Timeline, moment_text

MOST_LEVELS_SHOWN = 40


def suggest_together(sources: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Return the arguments and the settings of each grid dataset that `init` can make of these arguments."""
    return propose_datasets(sources)


def suggest(source: Path) -> list[Suggestion] | None:
    """Return the settings of the first dataset that one file, glob or folder makes, or None if it makes none."""
    return next((settings for _, settings in propose_datasets([source])), None)


def describe(path: Path) -> list[TextTable] | None:
    """Describe a source, a normalizer or a cube; return None for any other path."""
    if path.name == NORMALIZER_FILE and path.is_file():
        return [normalizer_table(read_fit(path))]
    if path.suffix == ".npy" and path.is_file():
        try:
            array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            raise DataError(f"{path} is cut short, or is not an array of numbers.\nCopy or build it again.") from None
        return [TextTable("Array", [("shape", " x ".join(map(str, array.shape))), ("dtype", str(array.dtype))])]
    if (pattern := pattern_of(path)) is None:
        return None
    try:
        return source_tables(pattern)
    except DataError:
        if pattern == path:
            raise
        return None  # A folder whose files cannot be read is described as one to pack.


def describe_result(folder: Path) -> list[TextTable]:
    """Describe the splits and the normalizer in a result folder."""
    metas = {
        split: read_meta(split_files(folder, split)[META_FILE]) for split in read_manifest(folder).settings["splits"]
    }
    return [splits_table(metas), normalizer_table(read_fit(folder / NORMALIZER_FILE))]


def verify(file: Path) -> None:
    """No file of a grid holds checksums of its own."""


def source_tables(pattern: Path) -> list[TextTable]:
    """Describe one file by its groups of variables, or the files of a glob by the products that they make."""
    with tempfile.TemporaryDirectory() as scratch:
        files = named_files(pattern, pattern, Path(scratch))
    tables = []
    if len(files) == 1:
        groups = defaultdict(list)
        for field, times in zip(files[0].file.contents.fields, files[0].file.times, strict=True):
            groups[field.place, tuple(_time_rows([times] if times else [], isinstance(field.place, Points)))].append(
                (field, times)
            )
        for (place, time_rows), members in groups.items():
            tables += _tables([place], list(time_rows), members)
        return tables
    for product in products_of(files):
        rows = [*_time_rows(product.times, product.is_points), ("files", str(product))]
        rows += [("dated by", str(product.pattern))] if product.pattern else []
        described = {named.file.contents: named.file for named in product.files}.values()
        members = [pair for file in described for pair in zip(file.contents.fields, file.times, strict=True)]
        tables += _tables([named.place for named in product.files], rows, members)
    return tables


def _tables(
    places: Sequence[Grid | Points | None],
    more: list[tuple[str, str]],
    fields: Sequence[tuple[Field, RecordTimes | None]],
) -> list[TextTable]:
    """`places` has an item for each file."""
    title, rows = _place_rows(places)
    dimensions: dict[str, dict[Level, None]] = defaultdict(dict)
    listed = {}
    for field, times in fields:
        levels = {
            **field.levels,
            **({times.lead_name: times.leads.tolist()} if times and times.leads is not None else {}),
        }
        for name, values in levels.items():
            dimensions[name].update(dict.fromkeys(values))
        listed[field.name] = (field.name, field.units, _quantity(field, times), ", ".join(levels), _remark(field))
    rows += [*more, *((f"along {name}", _levels_text(list(values))) for name, values in dimensions.items())]
    columns = ("variable", "units", "quantity", "also along", "about")
    return [TextTable(title, rows), TextTable("Variables", list(listed.values()), columns)]


def _quantity(field: Field, times: RecordTimes | None) -> str:
    if field.quantity == "total" and times:
        return (
            "total, of no stated interval"
            if times.bounds is None
            else "running_total"
            if times.share_a_start
            else "total"
        )
    return "" if field.is_text else "plain, or class" if field.may_be_classes else field.quantity


def _place_rows(places: Sequence[Grid | Points | None]) -> tuple[str, list[tuple[str, str]]]:
    first = places[0]
    if first is None:
        return "Series, without places", []
    if isinstance(first, Grid) and not first.curvilinear_shape:
        return "Gridded data", [("latitudes", _axis_text(first.latitude)), ("longitudes", _axis_text(first.longitude))]
    if isinstance(first, Grid):
        title, size = (
            str(first).capitalize() if first.projection or first.is_unstructured else "Curvilinear grid",
            ("cells", "{:,} x {:,}, of about {:.2g} x {:.2g} degrees".format(*first.shape, *first.spacing)),
        )
        ranges = [[axis.lower[0], axis.upper[-1]] for axis in (first.latitude, first.longitude)]
    else:
        points = [place for place in places if isinstance(place, Points)]
        title, size = "Scattered points, for `points: true`", ("points", f"{sum(own.count for own in points):,}")
        ranges = [
            [end for own in points for end in own.latitude_range],
            [end for own in points for end in own.longitude_range],
        ]
    return title, [
        size,
        *(
            (name, f"from {min(ends):g} to {max(ends):g}")
            for name, ends in zip(("latitudes", "longitudes"), ranges, strict=True)
        ),
    ]


def _axis_text(axis: GridAxis) -> str:
    if len(axis) == 1:
        return f"1, at {axis.centres[0]:g}"
    spacing = even_spacing(axis.centres)
    return f"{axis}, " + (f"every {spacing:.4g}" if spacing else "uneven")


def _time_rows(times: Sequence[RecordTimes], are_points: bool) -> list[tuple[str, str]]:
    if not times:
        return [("times", "none")]
    if problem := next((own.problem for own in times if own.problem), None):
        return [("times", f"{counted(sum(own.count for own in times), 'record')} without dates: {problem}")]
    first, stamps = times[0], np.unique(np.concatenate([own.stamps for own in times]))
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
    if first.bounds is not None:
        rows.append(("each stands for", _duration_text(float(np.median(np.abs(np.diff(first.bounds)))), "1 ")))
    return rows + ([("calendar", first.calendar)] if first.calendar != "standard" else [])


def _duration_text(seconds: float, one: str = "") -> str:
    """Spell a time between records, such as "month" or "8 days". `one` goes before a single unit."""
    units = {"year": 365.2 * DAY, "month": 30.4 * DAY, "day": DAY, "hour": HOUR, "minute": 60, "second": 1}
    unit = next((name for name, length in units.items() if seconds >= 0.92 * length), "second")
    count = seconds / units[unit]
    return one + unit if abs(count - 1) < 0.08 else f"{count:.2g} {unit}s" if count < 10 else f"{count:.0f} {unit}s"


def _levels_text(values: Sequence[Level]) -> str:
    shown = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in values]
    if len(shown) > MOST_LEVELS_SHOWN:
        shown[MOST_LEVELS_SHOWN - 1 : -1] = ["..."]
    return f"{counted(len(values), 'value')}: {', '.join(shown)}"


def _remark(field: Field) -> str:
    if field.problem:
        return f"cannot be read: {field.problem.splitlines()[0]}"
    return "text, for `where`" if field.is_text else field.long_name
