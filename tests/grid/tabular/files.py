"""Saving a table for a test, and reading it as planning and a load do."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from datakiln.grid.field import ReadOptions
from datakiln.grid.formats.detection import format_of
from tests.grid.tables import table_of


def write(path, content):
    """Write text, bytes, or a data frame in the format of the path's suffix."""
    if isinstance(content, pd.DataFrame) and path.suffix in (".feather", ".parquet"):
        getattr(content, f"to_{path.suffix[1:]}")(path)
    else:
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def save(sea, content, name="t.csv"):
    """Write a table into the working folder, and return the file's name."""
    return write(sea.project.folder / name, content).name


class Described:
    """A table's fields, and the values that they give."""

    def __init__(self, path, scratch, cache=None, **options):
        self.path, self.scratch, self.cache, self.options = path, scratch, cache, ReadOptions(**options)
        self.fields = {field.name: field for field in format_of(path).reader().describe(path, self.options, cache)}
        first = next(iter(self.fields.values()))
        self.place, self.times = first.place, first.times

    @contextmanager
    def opened(self, wanted):
        with (
            format_of(self.path).reader().open_fields(self.path, self.options, wanted, self.scratch, self.cache) as file
        ):
            yield file

    def maps(self, name, records=None, **levels):
        """Return a field's (record, latitude, longitude) values."""
        records = records or range(self.times.count if self.times else 1)
        field = replace(self.fields[name].at(levels), times=None)
        with self.opened({field: records}) as file:
            return np.array([file.read(field, record).physical() for record in records])

    def points(self, *names):
        """Return lists of all points' `seconds`, `latitude`, `longitude` and these fields."""
        fields = [self.fields[name] for name in names]
        with self.opened(dict.fromkeys(fields, range(1))) as file:
            batches = list(file.point_batches(fields))
        columns = {role: [getattr(batch, role) for batch in batches] for role in ("seconds", "latitude", "longitude")}
        columns |= {field.name: [batch.values[field] for batch in batches] for field in fields}
        return {name: np.concatenate(pieces).tolist() for name, pieces in columns.items()}


def assert_close(found, expected):
    """Values may be rounded to float32 before they are normalized."""
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=2e-6, strict=True)


TABLE = table_of().round(3)
TABLE.loc[::7, "pco2"] = np.nan
TEXT = TABLE.to_csv(index=False)
MID_MONTH = pd.to_datetime(TABLE[["year", "month"]].assign(day=16))


def dated(times):
    """Return `TABLE` with these times in place of its years and months."""
    return TABLE.drop(columns=["year", "month"]).assign(time=times)


def assert_is_the_table(file, first_year=2000):
    """Check that the channels, places, months and values are those of `TABLE`."""
    names = [name for name, field in file.fields.items() if not (field.is_text or field.is_passed_over)]
    assert [name.lower() for name in names] == ["sst", "pco2"]
    assert file.place.latitude.centres.tolist() == [0.5, 1.5, 2.5, 3.5]
    assert file.place.longitude.centres.tolist() == [10, 11, 12, 13, 14]
    moments = np.datetime64("0000-01-01T00:00:00") + file.times.stamps
    np.testing.assert_array_equal(moments.astype("datetime64[M]"), np.datetime64(f"{first_year}-01") + np.arange(36))
    for name in names:
        np.testing.assert_array_equal(file.maps(name).ravel(), TABLE[name.lower()])
