import os
from pathlib import Path

import numpy as np

from datakiln.core.cache import read_cached, write_cached
from datakiln.core.keys import key_of
from datakiln.core.sources import Source

ROWS = np.array([(1, 0.5, "2001-01-01")], np.dtype([("step", "i2"), ("weight", "f8"), ("day", "M8[D]")], align=True))


def test_values_come_back_with_their_types_and_their_key(tmp_path):
    value = {
        "level": 500,
        "rows": ROWS,
        "axis": np.arange(6.0)[::2],
        "fill": np.float32(2),
        "at": Source(Path("a"), "a"),
    }
    write_cached(tmp_path / "new" / "plan", value)
    again = read_cached(tmp_path / "new" / "plan")
    assert [type(item) for item in again.values()] == [type(item) for item in value.values()]
    assert (again["rows"].tolist(), again["axis"].tolist()) == (ROWS.tolist(), [0, 2, 4])
    assert key_of(value=again) == key_of(value=value)


def test_a_key_tells_arrays_apart_by_values_shape_and_type():
    arrays = [np.zeros(4, "i4"), np.zeros(4, "f4"), np.zeros((2, 2), "i4"), np.ones(4, "i4")]
    assert len({key_of(array=array) for array in arrays}) == 4


def test_what_is_absent_damaged_or_no_plain_value_is_none(tmp_path):
    assert read_cached(tmp_path / "plan") is None
    write_cached(tmp_path / "plan", "some text")
    (tmp_path / "plan").write_bytes((tmp_path / "plan").read_bytes().replace(b"some", b"same"))
    assert read_cached(tmp_path / "plan") is None
    write_cached(tmp_path / "plan", os.getcwd)
    assert read_cached(tmp_path / "plan") is None
    write_cached(tmp_path / "plan" / "not a folder", 1)
