"""What is particular to cubes that are built from blocks."""

import ast
import shutil
import subprocess
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.grid import Normalizer, PatchDataset, Stitcher
from datakiln.grid import cube as cube_files
from tests.grid.samples.world import all_samples, build, settings_for, world_of

LAND = [[0, 1], [0, 2], [1, 1], [1, 2], [4, 7]]


def stitched(dataset, predict=lambda y: y):
    stitcher = Stitcher(dataset)
    stitcher.add(range(len(dataset)), predict(all_samples(dataset)[1]))
    return stitcher.to_xarray()


def arrays_of(folder):
    return {path.name: np.load(path) for path in folder.glob("*.npy")}


@pytest.mark.parametrize("legacy", [False, True])
def test_netcdf_gives_the_arrays_of_the_same_table_bit_for_bit(project, legacy):
    world, settings = world_of(), {"legacy": legacy, "window": 13, "splits": {"train": 2001, "test": 2002}}
    world["pco2"] *= 1e-9 if legacy else 1
    expected = arrays_of(build(project, settings_for(world, project.folder, "table"), **settings))
    assert len(expected) == 4
    np.testing.assert_equal(
        arrays_of(build(project, settings_for(world, project.folder, "netcdf"), **settings)), expected
    )


@pytest.mark.parametrize("patch", [2, "whole"])
@pytest.mark.parametrize(("size", "steps"), [(1, 512), (900, 512), (9000, 5)])
def test_the_size_of_tiles_does_not_change_a_cube(project, patch, size, steps):
    settings = settings_for(world_of(), project.folder) | {"patch": patch, "transform": {"sst": "anomaly"}}
    expected = arrays_of(build(project, settings))
    shutil.rmtree(project.results)
    with mock.patch.multiple(cube_files, TILE_BYTES=size, TILE_STEPS=steps):
        np.testing.assert_equal(arrays_of(build(project, settings)), expected)


@pytest.mark.parametrize("form", ["table", "sources"])
def test_no_two_threads_parse_python_syntax_at_once(project, form):
    """`np.load` reads a header with `ast.parse`, which before Python 3.11.8 can fail if two threads call it at once."""
    parsing, counts, real_parse = set(), [], ast.parse

    def slow_parse(*arguments, **keywords):
        parsing.add(threading.get_ident())
        time.sleep(0.002)
        counts.append(len(parsing))
        parsing.remove(threading.get_ident())
        return real_parse(*arguments, **keywords)

    settings = settings_for(world_of(), project.folder, form) | {"derived": {"gust": "wind * 2"}}
    with mock.patch.object(ast, "parse", slow_parse), mock.patch.object(cube_files, "TILE_BYTES", 1):
        build(project, settings, transform={"sst": "anomaly"})
    assert max(counts) == 1


def test_whole_maps_are_stored_time_first(project):
    world = world_of()
    folder = build(project, settings_for(world, project.folder), patch="whole", norm_columns=[])
    np.testing.assert_array_equal(
        np.load(folder / "preprocessed_test_2002_2002-11_sea.npy")[..., -1], world.pco2[23:35]
    )
    with np.load(folder / "preprocessed_test_2002_2002-11_sea_meta.npz") as meta:
        assert meta["dimensions"].tolist() == ["time", "latitude", "longitude", "channel"]
        assert meta["shape"].tolist() == [12, 5, 8, 8]


@pytest.mark.parametrize(
    ("changes", "land"),
    [({}, []), ({"columns": ["sst", "nino"]}, LAND), ({"columns": ["wind", "nino"], "mask": "sst"}, LAND)],
    ids=["wind is everywhere", "a series observes no cell", "a mask that is no channel"],
)
def test_land(project, changes, land):
    world = world_of()
    settings = settings_for(world, project.folder) | {"patch": 1}
    pd.DataFrame({"time": world.time, "nino": np.arange(36) / 9}).to_csv(project.folder / "enso.csv", index=False)
    settings["sources"]["enso"] = "enso.csv"
    dataset = PatchDataset(build(project, settings, **changes), "test")
    assert np.argwhere(stitched(dataset, np.zeros_like).isnull().any("time").values).tolist() == land
    assert len(dataset) == 11 * (40 - len(land))


def test_a_column_named_hour_is_an_ordinary_channel_at_longer_steps(project):
    world = world_of().rename(wind="hour")
    for form in ("table", "netcdf"):
        folder = build(project, settings_for(world, project.folder, form))
        median = Normalizer.load(folder).inverse("hour", 0)
        assert median == pytest.approx(np.median(world.hour[1:24]))


def test_new_data_on_a_part_of_the_saved_grid_is_placed_on_all_of_it(project):
    world = world_of()
    settings = settings_for(world, project.folder, "netcdf") | {"patch": "whole"}
    model = shutil.copytree(build(project, settings), project.folder / "model")
    part = world.sel(latitude=[0, 20], longitude=[270, 315, 0]).assign_coords(longitude=[-90, -45, 0])
    folder = build(project, settings | settings_for(part, project.folder, "netcdf"), normalizer=model, patch="whole")
    expected = world.pco2[24:35].where(world.latitude.isin([0, 20]) & world.longitude.isin([270, 315, 0]))
    np.testing.assert_allclose(stitched(PatchDataset(folder, "test")), expected, rtol=1e-6)


def test_the_normalizer_undoes_a_logarithm_and_leaves_an_anomaly(project):
    world, transform = world_of(), {"wind": "log10", "pco2": "anomaly"}
    folder = build(project, settings_for(world, project.folder), transform=transform, norm_columns=[], target_scale=2)
    normalizer = Normalizer.load(folder)
    np.testing.assert_allclose(normalizer.transform("wind", [100, 0]), [2, np.nan])
    np.testing.assert_allclose([normalizer.inverse("wind", 3), normalizer.inverse("pco2", -8)], [1000, -4])
    with np.load(folder / "normalizer.npz", allow_pickle=False) as maps:
        expected = world.pco2[1:24].astype("f8").groupby("time.month").mean()
        np.testing.assert_allclose(maps["climatology_pco2"][:, 0], expected)


def test_a_new_month_leaves_the_fit_and_the_other_cubes_alone(project):
    world = world_of()
    settings = settings_for(world.isel(time=slice(34)), project.folder) | {"mask": "sst"}
    cube = build(project, settings) / "preprocessed_train_2000-02_2001_sea.npy"
    inodes = [path.stat().st_ino for path in (cube, cube.with_name("normalizer.json"))]
    build(project, settings | settings_for(world, project.folder))
    assert [path.stat().st_ino for path in (cube, cube.with_name("normalizer.json"))] == inodes
    assert stitched(PatchDataset(cube.parent, "test")).sizes["time"] == 11


@pytest.mark.parametrize("form", ["table", "sources"])
def test_a_normalizer_that_another_dataset_publishes_takes_one_run(project, form):
    step, changes = ("month", {}) if form == "table" else ("6h", {"transform": {"pco2": "anomaly"}})
    world = world_of(step)
    model = settings_for(world, project.folder, form, step) | changes
    part = project.folder / "part"
    part.mkdir()
    new = {key: value for key, value in model.items() if key not in ("time_step", "transform")}
    if form == "table":
        new["source"] = part / settings_for(world.isel(latitude=slice(1, None)), part, form)["source"]
    project.configure(model=model, new=new | {"normalizer": "results/model"})
    project.build()
    found, expected = (stitched(PatchDataset(project.results / name, "test")) for name in ("new", "model"))
    xr.testing.assert_equal(found[:, 1:], expected[:, 1:])


@pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo")
@pytest.mark.parametrize(
    ("step", "changes"),
    [("month", {}), ("6h", {"target": ["sst", "pco2"], "lead": [1, 2], "holdout": {"latitude": [0, 9]}})],
)
def test_cdo_reads_a_stitched_map_as_a_longitude_latitude_grid(project, step, changes):
    world, path = world_of(step), project.folder / "map.nc"
    maps = stitched(PatchDataset(build(project, settings_for(world, project.folder, step=step), **changes), "test"))
    maps.to_netcdf(path)

    def cdo(*operators):
        done = subprocess.run(
            ["cdo", "-s", *operators, "-selname,pco2", path], capture_output=True, text=True, check=True
        )
        return done.stdout.split()

    assert "gridtype = lonlat gridsize = 40" in " ".join(cdo("griddes"))
    assert cdo("showunit") == ["uatm"]
    assert cdo("showtimestamp")[1] == {"month": "2002-02-01T00:00:00", "6h": "2019-03-04T06:00:00"}[step]
    second = world.pco2.sel(time=maps.time[1]).sel(latitude=[20, 40])
    largest = cdo("outputf,%.4f", "-fldmax", "-sellonlatbox,0,360,10,50", "-seltimestep,2")
    assert float(largest[-1]) == pytest.approx(float(second.max()), abs=1e-3)


def test_the_report_shows_units_sources_leads_and_held_out_cells_and_warns_of_no_land(project):
    settings = settings_for(world_of(), project.folder) | {"lead": [1, 3], "holdout": {"latitude": [0, 9]}}
    project.configure(report=True, sea=settings)
    project.build()
    page = (project.results / "sea" / "report.html").read_text()
    for words in ("The mean of wind", "sources and the splits", "3 months after", "8 cells", "set `mask: sst`"):
        assert words in page
    project.configure(report=True, sea=settings | {"mask": "sst", "patch": "whole"})
    project.build()
    assert "Built without warnings" in (project.results / "sea" / "report.html").read_text()


def test_a_source_may_be_dated_by_its_names_and_planning_it_again_opens_no_file(project):
    world = world_of()
    expected = arrays_of(build(project, settings_for(world, project.folder, "table")))
    for month in world.indexes["time"]:
        world.sel(time=month, drop=True).to_netcdf(project.folder / f"sea_{month:%Y%m}.nc")
    settings = settings_for(world, project.folder, "table") | {"source": "sea_{year}{month}.nc"}
    np.testing.assert_equal(arrays_of(build(project, settings)), expected)
    opened, real_open = [], Path.open
    with mock.patch.object(Path, "open", lambda path, *a, **k: opened.append(path.suffix) or real_open(path, *a, **k)):
        assert project.build() == []
    assert opened
    assert ".nc" not in opened
