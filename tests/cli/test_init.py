import shutil
from pathlib import Path

import iris_sample_data
import pandas as pd
import pytest
import yaml

from datakiln.archive import PackedFolder
from datakiln.cli.proposals import datasets_text
from datakiln.core.errors import DataError, DataWarning
from tests.grid.arrays.field import DAYS, right_values
from tests.grid.arrays.test_grib import layer, message
from tests.grid.downloads.products import maps, months
from tests.lab import sea_table
from tests.project import EXAMPLE, Project

IRIS = Path(iris_sample_data.path)


def test_a_source_of_each_kind_builds_with_no_edit(unbuilt_lab):
    lab = unbuilt_lab
    (lab.data / "files").rename(lab.data / "my: files #1")
    lab.datakiln("init", "work", "data/flow", "data/sea.feather", "data/my: files #1")
    work = Project(lab.folder / "work")
    datasets = yaml.safe_load(work.config_file.read_text())["datasets"]
    assert {name: each["kind"] for name, each in datasets.items()} == {
        "flow": "mesh",
        "sea": "grid",
        "my_files_1": "archive",
    }
    assert "guess" in work.config_file.read_text()
    assert (work.folder / "profiles" / "slurm" / "config.yaml").exists()

    work.snakefile = work.folder / "Snakefile"
    work.snakemake()
    assert [work.manifest(name)["kind"] for name in datasets] == ["mesh", "grid", "archive"]


@pytest.mark.parametrize(
    ("source", "step", "target"),
    [
        ("product", "month", "sst"),
        ("sea.csv", "month", "pco2"),
        (IRIS / "E1_north_america.nc", "year", "air_temperature"),
    ],
)
def test_gridded_files_as_they_ship_build_with_no_edit(project, source, step, target):
    table = sea_table().to_pandas()
    table.to_csv(project.folder / "sea.csv", sep=";", decimal=",")
    (project.folder / "product").mkdir()
    table["time"] = pd.to_datetime(table[["year", "month"]].assign(day=1))
    for year, rows in table.groupby("year"):
        rows.set_index(["time", "latitude", "longitude"])[["sst", "sss"]].to_xarray().to_netcdf(
            project.folder / f"product/{year}.nc"
        )
    assert "warning" not in project.datakiln("init", "work", source).lower()
    work = Project(project.folder / "work")
    [(name, settings)] = yaml.safe_load(work.config_file.read_text())["datasets"].items()
    assert (settings["time_step"], settings["target"], list(settings["splits"])) == (
        step,
        target,
        ["train", "valid", "test"],
    )
    work.build()
    assert work.warnings(name) == []


def test_a_source_inside_the_working_folder_is_named_relative_to_it(unbuilt_lab):
    unbuilt_lab.config_file.unlink()
    shutil.copytree(unbuilt_lab.data / "files", unbuilt_lab.folder / "files")
    unbuilt_lab.datakiln("init", ".", "data/files", "files")
    datasets = yaml.safe_load(unbuilt_lab.config_file.read_text())["datasets"]
    assert {name: each["source"] for name, each in datasets.items()} == {"files": "data/files", "files_2": "files"}


def test_init_overwrites_nothing_and_shows_the_lines_to_add(unbuilt_lab):
    lab = unbuilt_lab
    (lab.folder / "Snakefile").write_text("mine")
    config = lab.config_file.read_text()
    output = lab.datakiln("init", ".", EXAMPLE / "shapes", check=False)
    assert "  shapes:\n    kind: archive\n" in output
    assert (lab.config_file.read_text(), (lab.folder / "Snakefile").read_text()) == (config, "mine")


def test_a_source_that_cannot_be_read_leaves_nothing_behind(unbuilt_lab):
    for source in ("data/typo", "data/flow/meta.json"):
        assert source in unbuilt_lab.datakiln("init", "work", "data/files", source, check=False)
    assert not (unbuilt_lab.folder / "work").exists()


def test_an_archive_leaves_out_what_macos_adds(project):
    for name in ("cat/1.jpg", "cat/._1.jpg", "cat/.DS_Store", "__MACOSX/cat/x"):
        (project.folder / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / "pets" / name).write_text(name)
    project.datakiln("init", "work", "pets")
    work = Project(project.folder / "work")
    work.build()
    assert PackedFolder(work.results / "pets").list(recursive=True) == ["cat", "cat/1.jpg"]


@pytest.mark.parametrize(
    ("name", "form", "reason"),
    [("2001/a.nc", None, r"a\.nc"), ("a/b.cgns", None, r"b\.cgns"), ("a.nc", "zip", r"a\.nc")],
)
def test_scientific_files_that_cannot_be_read_are_not_proposed_as_an_archive(tmp_path, name, form, reason):
    (tmp_path / "in" / name).parent.mkdir(parents=True)
    (tmp_path / "in" / name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(500))
    (tmp_path / "in" / "README.txt").write_text("Downloaded today.")
    source = shutil.make_archive(tmp_path / "in", form, tmp_path / "in") if form else tmp_path / "in"
    with pytest.raises(DataError, match=reason):
        datasets_text([Path(source)], tmp_path, [])


def test_init_restores_a_deleted_default_profile_and_keeps_the_config(unbuilt_lab):
    config = unbuilt_lab.config_file.read_text()
    unbuilt_lab.datakiln("init", ".")
    assert "logger: [datakiln]" in (unbuilt_lab.folder / "profiles" / "default" / "config.yaml").read_text()
    assert unbuilt_lab.config_file.read_text() == config


@pytest.mark.filterwarnings("ignore:.*check the guess")
def test_a_models_variables_on_unlike_levels_get_the_levels_that_give_the_most_channels(project):
    levels = {"z": (500, 700, 850), "u": (500, 850), "v": (500, 850), "w": (300,)}
    kinds = [{"shortName": name, "level": level} for name, own in levels.items() for level in own]
    kinds += [layer(0, 1), layer(1, 2)]
    values = right_values(4)
    messages = (message(2, day, values[step], **keys) for step, day in enumerate(DAYS[:4]) for keys in kinds)
    (project.folder / "model.grib2").write_bytes(b"".join(messages))
    text = datasets_text([project.folder / "model.grib2"], project.folder, [])
    [source] = yaml.safe_load(text)["model"]["sources"].values()
    assert source["select"] == {"isobaricInhPa": [500, 850], "depthBelowLandLayer": 0}
    assert source["variables"] == ["z", "u", "v", "t"]
    assert "left out: w" in text
    project.config_file.write_text(f"datasets:\n{text}")
    project.build()


def test_a_product_of_another_time_is_said_to_make_a_dataset_of_its_own(tmp_path):
    maps(months("2000-01"), names=("sst",)).to_netcdf(tmp_path / "sst.nc")
    maps(months("2010-01"), names=("wind",)).to_netcdf(tmp_path / "wind.nc")
    with pytest.warns(DataWarning, match="wind.nc shares no time and place"):
        text = datasets_text([tmp_path / "sst.nc", tmp_path / "wind.nc"], tmp_path, [])
    assert list(yaml.safe_load(text)) == ["sst", "wind"]


def test_the_datasets_of_one_folder_are_named_after_their_files(tmp_path):
    (tmp_path / "raw").mkdir()
    maps(months("2000-01"), names=("sst",)).to_netcdf(tmp_path / "raw/sea.nc")
    maps(months("2010-01"), names=("wind",)).to_netcdf(tmp_path / "raw/air.nc")
    with pytest.warns(DataWarning, match="of its own"):
        assert set(yaml.safe_load(datasets_text([tmp_path / "raw"], tmp_path, []))) == {"sea", "air"}


def test_indexes_and_notes_beside_a_folders_data_are_passed_over(tmp_path):
    (tmp_path / "raw").mkdir()
    maps(months()).to_netcdf(tmp_path / "raw/sea.nc")
    for name in ("sea.nc.md5", "sea.nc.5b7b6.idx", "README.txt"):
        (tmp_path / "raw" / name).write_text("notes")
    assert yaml.safe_load(datasets_text([tmp_path / "raw"], tmp_path, []))["raw"]["source"] == "raw/*.nc"
