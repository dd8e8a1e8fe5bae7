"""Settings that cannot work are refused with their cause, and doubtful ones get a warning."""

import contextlib
import shutil

import pytest

from datakiln.core.errors import DataError
from tests.grid.samples.world import build, settings_for, world_of


def planned(project, settings):
    project.configure(sea=settings)
    with contextlib.chdir(project.folder):
        return project.plans()["sea"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": []}, "`target` is an empty list"),
        ({"target": ["pco2", "PCO2"]}, "`target` has `pco2` twice"),
        ({"target": ["sst", "pc02"]}, "no channel `pc02`. Did you mean `pco2`?"),
        ({"lead": 0}, "steps ahead, at least 1"),
        ({"lead": [1, 1]}, "`lead` has `1` twice"),
        ({"patch": [2, 3, 4]}, "or `[rows, columns]`, or `whole`"),
        ({"patch": [2, 9]}, "`patch` is [2, 9], and the grid is 5 x 8 cells"),
        ({"wrap": True, "grid": {"like": "air", "longitude": [0, 200]}}, "longitudes 5 from 0 to 180"),
        ({"splits": {"train": ["2000-13", 2001]}}, "'2000-13' is no year, month or day"),
        ({"splits": {"train": ["2001-03", "2001-02"]}}, "Write [2001-02, 2001-03]"),
        ({"splits": {"train": [2000, "2001-04-15"]}}, "ends inside a month, at 2001-04-15"),
        ({"splits": {"train": ["1990-01", "1999-12"]}}, "runs from 2000-01 to 2002-12"),
        ({"columns": ["wnd"]}, "Did you mean `wind`?"),
        ({"mask": "ssst"}, "`mask` names `ssst`, which is no channel. Did you mean `sst`?"),
        ({"derived": {"a": "wnd * 2"}}, "`derived.a` uses `wnd`, which is no channel. Did you mean `wind`?"),
        ({"derived": {"a": "b", "b": "wind"}}, "`b`, which is not derived before it"),
        ({"derived": {"a": "wind +"}}, "`derived.a`"),
        ({"derived": {"SST": "wind"}}, "has that name already"),
        ({"transform": {"chlor": "log10"}}, "`transform` names `chlor`, which is no channel"),
        ({"transform": {"lat": "log10"}}, "which is a coordinate"),
        ({"transform": {"pco2": "anomaly"}, "holdout": {"latitude": [0, 9]}}, "cannot be an `anomaly` with `holdout`"),
        ({"holdout": {"latitude": [1, 9]}}, "box 1 of `holdout` holds no cell's centre"),
        ({"holdout": [{"latitude": [-90, 0]}, {"latitude": [0, 90]}]}, "holds every cell"),
        ({"holdout": {"latitude": [9, 0]}}, "Write [0, 9]"),
    ],
)
def test_a_mistake_is_named_before_any_job_runs(project, changes, message):
    with pytest.raises(DataError) as refusal:
        planned(project, settings_for(world_of(), project.folder) | changes)
    assert message in str(refusal.value)


def test_a_split_too_short_for_its_leads_is_refused(project):
    with pytest.raises(DataError, match="`test` has no 2 months in a row and labels up to 12 later"):
        build(project, settings_for(world_of(), project.folder, "table"), lead=[1, 12])


def test_values_that_a_transform_cannot_take_are_counted(project):
    world, splits = world_of(), {"train": ["2000-01", "2000-11"], "test": [2002, 2002]}
    transform = {"chl": "log10", "wind": "anomaly"}
    build(project, settings_for(world, project.folder), transform=transform, splits=splits, window=1)
    negative = int((world.chl[:11] <= 0).sum())
    assert f"train: `chl` has {negative} values that `log10` cannot take, read as missing." in project.warnings("sea")
    assert any("test: `wind` has 40 values with no `train` mean" in text for text in project.warnings("sea"))


@pytest.fixture
def saved(project):
    """The settings that prepare the world again, with a copy of a normalizer that has a mask."""
    settings = settings_for(world_of(), project.folder) | {"columns": ["Lat", "lon", "wind"], "mask": "sst"}
    model = shutil.copytree(build(project, settings, derived={"gust": "wind ** 2"}), project.folder / "model")
    return settings | {"normalizer": model / "normalizer.json"}


@pytest.mark.parametrize(
    "changes",
    [{"mask": "chl"}, {"derived": {"gust": "wind ** 3"}}, {"transform": {"wind": "log10"}}, {"columns": ["lon"]}],
)
def test_a_setting_that_contradicts_a_saved_normalizer_is_refused(project, saved, changes):
    assert planned(project, saved | {"derived": {"gust": "wind**2"}}).stages
    with pytest.raises(DataError, match=f"fitted with another `{next(iter(changes))}`"):
        planned(project, saved | changes)


def test_new_sources_must_fit_the_saved_normalizer_and_its_maps_must_be_its_own(project, saved):
    with pytest.raises(DataError, match="no channel `wind`, which the saved normalizer has"):
        planned(project, saved | {"sources": {"water": "water.nc"}})
    with pytest.raises(DataError, match="latitude -85 is off the axis"):
        planned(project, saved | {"grid": {"resolution": 10}})
    maps = saved["normalizer"].with_suffix(".npz")
    maps.chmod(0o644)
    maps.write_bytes(maps.read_bytes()[:-1])
    with pytest.raises(DataError, match="belongs to another normalizer"):
        build(project, saved)
    maps.unlink()
    with pytest.raises(DataError, match=r"Copy normalizer\.npz there"):
        planned(project, saved)
