from pathlib import Path

import pytest

from datakiln.core.errors import DataError
from datakiln.core.sources import find_sources


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("d/2001/a_12.nc", "d/2002/a_01.nc", "d/[x].nc", "d/s.zarr/zarr.json", "d/s.zarr/v/0"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)


def test_a_source_is_found_once_and_named_below_the_fixed_folders():
    sources = find_sources([Path("d/[x].nc"), Path("d/*/*.nc"), Path("d/2001/a_12.nc").absolute()])
    assert [source.name for source in sources] == ["[x].nc", "2001/a_12.nc", "2002/a_01.nc"]


def test_placeholders_give_dates():
    dates = [source.date for source in find_sources(Path("d/{year}/*{month}.nc"))]
    assert dates == [{"year": 2001, "month": 12}, {"year": 2002, "month": 1}]


def test_a_folder_is_one_source_with_the_states_of_its_files():
    [store] = find_sources(Path("d/*.zarr"))
    assert [(state.name, state.size) for state in store.states()] == [("v/0", 12), ("zarr.json", 18)]


@pytest.mark.parametrize(("pattern", "problem"), [("d/b.nc", "does not exist"), ("d/b*", "matches no file")])
def test_a_pattern_without_files_is_refused(pattern, problem):
    with pytest.raises(DataError, match=problem):
        find_sources(Path(pattern))
