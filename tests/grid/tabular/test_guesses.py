"""`init` writes configs that build, for files of one product or of several; `inspect` shows what a file holds."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

from datakiln.cli.init import make_working_folder
from datakiln.cli.inspect import show_description
from datakiln.core.description.globs import glob_for
from datakiln.core.errors import DataError, DataWarning
from datakiln.grid import PatchDataset
from tests.grid.tables import table_of
from tests.project import Project

pytestmark = pytest.mark.filterwarnings("ignore:.*(check the guess|of its own|the splits leave out)")

DAYS = pd.date_range("2001-01-01", "2002-12-31")
MONTHS = pd.date_range("2001-01-01", "2002-12-01", freq="MS")


def field(name, times=None, spacing=10, west=0, east=360, **levels):
    """Return a synthetic field whose value is 100 times the month plus the latitude."""
    axes = {"lat": np.arange(-40 + spacing / 2, 40, spacing), "lon": np.arange(west + spacing / 2, east, spacing)}
    axes = ({} if times is None else {"time": times}) | levels | axes
    empty = xr.DataArray(np.zeros([len(each) for each in axes.values()], "f4"), axes, name=name)
    return (empty + empty.lat + (0 if times is None else 100 * empty.time.dt.month)).astype("f4").rename(name)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data [1]").mkdir()
    return tmp_path / "data [1]"


@pytest.fixture
def init(tmp_path):
    def initialized(*sources, build=True):
        make_working_folder(tmp_path / "work", list(map(str, sources)), {}, example=False)
        project = Project(tmp_path / "work")
        datasets = yaml.safe_load(project.config_file.read_text())["datasets"]
        if build:
            project.configure(**datasets)
            project.build()
        return project, datasets

    return initialized


def without_paths(dataset):
    return {name: {key: each[key] for key in each if key != "path"} for name, each in dataset["sources"].items()}


def test_a_download_of_many_products_builds_with_no_edit(data, init):
    (data / "sst").mkdir()
    sst = field("sst", DAYS, 5).where(lambda each: each.lon < 270)
    for year in ("2001", "2002"):
        xr.merge([sst, sst.rename("sst_error")]).sel(time=year).to_netcdf(data / "sst" / f"{year}.nc")
    field("temp", MONTHS, west=-180, east=180, depth=[0.494025, 10]).to_netcdf(data / "model.nc")
    for month in range(1, 13):
        (field("sal", spacing=20) + month).to_netcdf(data / f"woa18_s{month:02}_01.nc")
    field("z").to_netcdf(data / "relief.nc")
    pd.DataFrame({"year": [2000, 2001, 2002], "co2": [369, 371, 373]}).to_csv(data / "co2.csv", index=False)
    random = np.random.default_rng(0)
    track = {"time": DAYS, "lat": random.uniform(-30, 30, 730), "lon": random.uniform(0, 200, 730)}
    pd.DataFrame(track).assign(fCO2=380.0, sal=35).to_csv(data / "ship.csv", index=False)

    project, datasets = init(*sorted(data.glob("sst/*")), *sorted(data.glob("*.*")))
    [(name, dataset)] = datasets.items()
    assert without_paths(dataset) == {
        "sst": {"variables": ["sst"], "aggregate": "mean"},
        "co2": {"variables": ["co2"], "time": "yearly"},
        "model": {"variables": ["temp"], "select": {"depth": 0.494025}},
        "relief": {"variables": ["z"], "time": "static"},
        "ship": {"variables": ["fCO2"], "points": True, "aggregate": "mean"},
        "woa18": {"variables": ["sal"], "time": "climatology"},
    }
    assert dataset["sources"]["woa18"]["path"].endswith("woa18_s{month}_01.nc")
    guesses = {key: dataset[key] for key in ("grid", "mask", "target", "time_step", "wrap")}
    assert guesses == {"grid": {"like": "model"}, "mask": "sst", "target": "fCO2", "time_step": "month", "wrap": True}
    assert len(PatchDataset(project.results / name, "test")) > 0


def test_each_guess_is_marked(data, init):
    field("sst", DAYS).where(lambda each: each.lon < 270).to_netcdf(data / "a.nc")
    field("chl", MONTHS, 20).to_netcdf(data / "b.nc")
    project, _ = init(data / "b.nc", data / "a.nc", build=False)
    marked = {line.split(":")[0].strip() for line in project.config_file.read_text().splitlines() if "a guess" in line}
    assert marked == {"aggregate", "time_step", "grid", "mask", "target"}


def test_an_unquoted_glob_makes_one_source_that_names_no_other_file(data, init):
    for year, rows in table_of().groupby("year"):
        rows.to_csv(data / f"sea_{year}.csv", index=False)
    (data / "notes.csv").write_text("not a table")
    _, datasets = init(*sorted(data.glob("sea_*")))
    assert [each["source"].rpartition("/")[2] for each in datasets.values()] == ["sea_*.csv"]
    assert "wrap" not in next(iter(datasets.values()))


def test_sources_that_make_sense_alone_stay_apart(data, init):
    table_of().to_feather(data / "a.feather")
    table_of().rename(columns={"sst": "chl", "pco2": "no3"}).to_feather(data / "b.feather")
    for run in ("low", "high"):
        field("tas", MONTHS).to_netcdf(data / f"{run}.nc")
    field("ice", MONTHS - pd.DateOffset(years=20)).to_netcdf(data / "old.nc")
    _, datasets = init(*sorted(data.iterdir()), build=False)
    assert {name: "source" in each for name, each in datasets.items()} == dict.fromkeys(
        ["a", "b", "high", "low", "old"], True
    )


def test_a_regional_product_crops_the_grid_and_one_name_in_two_products_makes_two_channels(data, init):
    field("t", MONTHS, 10).to_netcdf(data / "globe.nc")
    field("t", MONTHS, 5, west=-40, east=20).to_netcdf(data / "region.nc")
    pd.DataFrame({"date": MONTHS, "soi": range(24)}).to_csv(data / "soi.csv", index=False)
    project, datasets = init(*sorted(data.iterdir()))
    [(name, dataset)] = datasets.items()
    assert dataset["grid"] == {"like": "globe", "longitude": [-40, 20]}
    [meta] = (project.results / name).glob("*train*_meta.npz")
    assert np.load(meta)["channels"].tolist() == ["globe_t", "soi", "region_t"]
    assert np.load(meta)["shape"].tolist()[:2] == [8, 6]


@pytest.mark.parametrize(
    ("spelling", "pattern"),
    [
        ("v2_%Y%m%d.nc", "v2_{year}{month}{day}.nc"),
        ("A%Y%j.nc", "A{year}{day}.nc"),
        ("%Y-%m-%d", "{year}-{month}-{day}"),
    ],
)
def test_files_without_times_are_dated_by_their_names(data, init, spelling, pattern):
    for day in DAYS[:6]:
        (field("sst") + day.day).to_netcdf(data / day.strftime(spelling))
    project, datasets = init(*sorted(data.iterdir()))
    [(name, dataset)] = datasets.items()
    assert [each["path"].rpartition("/")[2] for each in dataset["sources"].values()] == [pattern]
    [meta] = (project.results / name).glob("*train*_meta.npz")
    assert np.load(meta)["times"].tolist() == DAYS[:4].strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("times", "step", "settings"),
    [
        (pd.date_range("2001-01-01", periods=40, freq="6h"), "6h", None),
        (pd.date_range("2001-01-01", periods=72, freq="10min"), "1h", {"aggregate": "mean"}),
        (pd.date_range("2001-01-01", periods=80, freq="7D"), "month", {"aggregate": "mean"}),
        (pd.date_range("2001-01-01", periods=12, freq="QS"), "month", None),
    ],
)
def test_the_step_is_the_shortest_that_the_records_fill(data, init, times, step, settings):
    field("sst", times).to_netcdf(data / "a.nc")
    [dataset] = init(data / "a.nc")[1].values()
    assert dataset["time_step"] == step
    assert (
        "source" in dataset if settings is None else without_paths(dataset) == {"a": {"variables": ["sst"], **settings}}
    )


def test_files_that_share_a_record_get_overlap(data, init):
    field("tas", MONTHS[:13]).to_netcdf(data / "a_1.nc")
    field("tas", MONTHS[12:]).to_netcdf(data / "a_2.nc")
    [dataset] = init(*sorted(data.iterdir()))[1].values()
    assert [each["overlap"] for each in dataset["sources"].values()] == ["last"]


def test_a_series_that_fits_nothing_is_named_and_left_out(data, init):
    field("tas", MONTHS).to_netcdf(data / "a.nc")
    (data / "old.csv").write_text("year,soi\n1900,1\n1901,2\n")
    with pytest.raises(DataError, match="together with a dated grid"):
        init(data / "old.csv")
    with pytest.warns(DataWarning, match="old.csv .* left out"):
        _, datasets = init(data / "a.nc", data / "old.csv", build=False)
    assert [each["target"] for each in datasets.values()] == ["tas"]


def test_the_real_downloads_build_with_no_edit(samples, init):
    patterns = ("sst/*", "salinity/*", "wind/*", "etopo*", "enso*", "kitidis*")
    project, datasets = init(*(path for pattern in patterns for path in sorted((samples / "raw").glob(pattern))))
    assert [datasets["raw"][key] for key in ("grid", "mask", "target")] == [{"like": "sst"}, "sst_mean", "fCO2water"]
    assert np.isfinite(PatchDataset(project.results / "raw", "train")[0][1]).any()


def test_inspect_shows_variables_units_grid_times_and_levels(data, capsys):
    field("o3", MONTHS, plev=[85000, 50000]).assign_attrs(units="mol/mol").to_netcdf(data / "a.nc")
    show_description(str(data / "a.nc"), {})
    shown = " ".join(capsys.readouterr().out.split())
    for words in (
        "latitudes 8 from -35 to 35, every 10",
        "times 24 from 2001-01-01 to 2002-12-01, every month",
        "along plev 2 values: 85000, 50000",
        "o3 mol/mol plain plev",
    ):
        assert words in shown


def test_inspect_shows_a_track_as_points(data, capsys):
    (data / "a.csv").write_text("time,lat,lon,t (K),ship\n2001-01-01 06:00,1.2,3.4,5,A\n2001-01-03 07:30,2.3,4.5,6,B\n")
    show_description(str(data / "a.csv"), {})
    shown = " ".join(capsys.readouterr().out.split())
    for words in (
        "`points: true` points 2",
        "from 2001-01-01 06:00 to 2001-01-03 07:30, on 2 days",
        "t K plain ship text",
    ):
        assert words in shown


def test_no_glob_is_offered_that_would_match_another_file(data):
    paths = [data / f"run_{number}.nc" for number in (1, 2, 3)]
    for path in paths:
        path.touch()
    assert (glob_for(paths).name, glob_for(paths[:2])) == ("*.nc", None)


def test_a_mooring_beside_a_grid_gives_the_labels_as_points(data, init):
    field("sst", MONTHS).to_netcdf(data / "a.nc")
    pd.DataFrame({"Date/Time": DAYS, "lat": 12.3, "lon": 45.6, "pco2": 400}).to_csv(data / "buoy.tab", sep="\t")
    project, datasets = init(data / "a.nc", data / "buoy.tab")
    [cube] = (project.results / next(iter(datasets))).glob("preprocessed_train*[0-9]_data_1.npy")
    assert np.argwhere(np.isfinite(np.load(cube)[..., -1]).all(axis=2)).tolist() == [[5, 4]]


@pytest.mark.parametrize(
    ("places", "cells"),
    [
        ([(12.3, 45.6), (-21.7, 101.2)], [[1, 10], [5, 4]]),
        ([(2, 195), (2, 225), (2, 255)], [[4, 19], [4, 22], [4, 25]]),
        ([(12.3, 45.6), (-21.7, 101.2), (31.7, 295.8)], [[1, 10], [5, 4], [7, 29]]),
    ],
)
def test_several_moorings_in_one_table_are_points_on_the_grid_beside_them(data, init, places, cells):
    field("sst", MONTHS).to_netcdf(data / "a.nc")
    rows = [(month, *place, 400) for month in MONTHS for place in places]
    pd.DataFrame(rows, columns=["time", "lat", "lon", "pco2"]).to_csv(data / "buoys.csv", index=False)
    project, datasets = init(data / "a.nc", data / "buoys.csv")
    [cube] = (project.results / next(iter(datasets))).glob("preprocessed_train*[0-9]_data_1.npy")
    assert np.argwhere(np.isfinite(np.load(cube)[..., -1]).all(axis=2)).tolist() == cells


def test_a_table_with_unusual_places_builds_once_they_are_renamed(data, init):
    table_of().rename(columns={"latitude": "y", "longitude": "x"}).to_csv(data / "a.csv", index=False)
    with pytest.raises(DataError, match="name them `latitude` and `longitude`"):
        init(data / "a.csv")
    table_of().to_csv(data / "a.csv", index=False)
    assert init(data / "a.csv")[1]["a"]["target"] == "pco2"


def test_a_series_that_repeats_its_times_builds_once_its_places_are_renamed(data, init):
    field("sst", MONTHS).to_netcdf(data / "a.nc")
    buoys = pd.DataFrame({"time": MONTHS.repeat(2), "north": [12.3, -21.7] * 24, "east": [45.6, 101.2] * 24})
    buoys.assign(pco2=400).to_csv(data / "buoys.csv", index=False)
    with pytest.raises(DataError, match=r"buoys.csv has several values of `north` for 2001-01-01(?s:.*)latitude"):
        init(data / "a.nc", data / "buoys.csv")
    buoys.assign(pco2=400).rename(columns={"north": "latitude", "east": "longitude"}).to_csv(
        data / "buoys.csv", index=False
    )
    [dataset] = init(data / "a.nc", data / "buoys.csv")[1].values()
    assert (dataset["sources"]["buoys"]["points"], dataset["target"]) == (True, "pco2")


def test_a_file_without_variables_can_be_left_out(data, init):
    field("sst", MONTHS).to_netcdf(data / "a.nc")
    xr.Dataset(attrs={"title": "An order that matched nothing"}).to_netcdf(data / "b.nc")
    with pytest.raises(DataError, match=r"b.nc.* no variable"):
        init(data / "a.nc", data / "b.nc")
    assert init(data / "a.nc")[1]["a"]["target"] == "sst"


def test_a_map_without_dates_builds_together_with_a_dated_grid(data, init):
    field("z").to_netcdf(data / "relief.nc")
    with pytest.raises(DataError, match=r"relief.nc has no dates(?s:.*)together with a dated grid"):
        init(data / "relief.nc")
    field("sst", MONTHS).to_netcdf(data / "a.nc")
    [dataset] = init(data / "a.nc", data / "relief.nc")[1].values()
    assert without_paths(dataset)["relief"] == {"variables": ["z"], "time": "static"}


def test_products_that_share_no_step_build_one_at_a_time(data, init):
    field("sst", DAYS[:15]).to_netcdf(data / "a.nc")
    field("chl", DAYS[15:30]).to_netcdf(data / "b.nc")
    with pytest.raises(DataError, match=r"a.nc and .*b.nc have no time step with values in common"):
        init(data / "a.nc", data / "b.nc")
    assert init(data / "a.nc")[1]["a"]["target"] == "sst"


def test_a_floats_profiles_are_learnt_from_its_measurements_and_not_from_its_dates_or_cycles(data, init):
    along, down = ("N_PROF",), ("N_PROF", "N_LEVELS")
    days, steps = {"units": "days since 2001-01-01"}, np.arange(24.0)
    variables = {
        "CYCLE_NUMBER_ADJUSTED": (along, steps),
        "JULD": (along, 30.5 * steps + 10, days | {"standard_name": "time"}),
        "FIXED_AT": (along, 30.5 * steps + 10.1, days),
        "LATITUDE": (along, steps / 2),
        "LONGITUDE": (along, steps**1.1),
        "PRES": (down, np.tile([5.0, 500], (24, 1)), {"units": "decibar", "axis": "Z"}),
        "TEMP": (down, np.column_stack([20 + steps / 10, 4 + 0 * steps]), {"units": "degree_Celsius"}),
    }
    xr.Dataset(variables).to_netcdf(data / "float.nc")
    _, datasets = init(data / "float.nc")
    assert datasets["float"]["target"] == "TEMP"


def test_a_map_without_dates_does_not_stand_in_for_the_dated_variable_with_levels(data, init):
    xr.merge([field("relief"), field("theta", MONTHS, depth=[5, 10])]).to_netcdf(data / "model.nc")
    _, datasets = init(data / "model.nc")
    assert datasets["model"]["target"] == "theta"


def test_a_forecasts_lone_last_step_makes_no_split(data, init):
    times = pd.Timestamp("2001-01-01") + pd.to_timedelta([0, 3, 6, 9, 48], "h")
    field("t2m", times).to_netcdf(data / "run.nc")
    _, datasets = init(data / "run.nc")
    assert datasets["run"]["splits"] == {"train": ["2001-01-01", "2001-01-01"]}


@pytest.mark.parametrize("name", ["PRES_surface", "seasonal_cycle_amplitude"])
def test_a_measurement_whose_name_only_holds_that_of_a_coordinate_is_the_target(data, init, name):
    field(name, MONTHS).to_netcdf(data / "model.nc")
    _, datasets = init(data / "model.nc", build=False)
    assert datasets["model"]["target"] == name
