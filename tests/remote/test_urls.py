"""Sources on servers give what the same files give from a disk, whatever happens on the way."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from datakiln.core.addresses import address_in
from datakiln.core.errors import DataError
from datakiln.grid import open_dataset
from tests.lab import wait_for
from tests.mesh.solvers import velocity, write_ensight
from tests.records.examples import write_shard
from tests.remote.conftest import SECRET
from tests.remote.weather import SETTINGS, assert_years, write_years


@pytest.fixture
def years(unbuilt_lab, web):
    """A lab whose one dataset reads a file a year over HTTP."""
    write_years(unbuilt_lab.data / "t", range(2000, 2004))
    unbuilt_lab.datasets = {"a": SETTINGS | {"source": web.url + "/t/t{year}.nc"}}
    unbuilt_lab.save()
    return unbuilt_lab


def without_manifests(lab):
    return {name: content for name, content in lab.published().items() if not name.endswith("manifest.json")}


@pytest.mark.parametrize("protocol", ["http", "s3"])
def test_every_kind_builds_to_the_bytes_of_local_files(unbuilt_lab, web, bucket, protocol):
    lab = unbuilt_lab
    for number in range(2):
        write_shard(lab.data / "rows" / f"part {number}.tfrecord", [{"x": [number]}])
        case = write_ensight(lab.data / "runs" / f"re{number}", velocity(number))
    lab.datasets |= {
        "rows": {"kind": "records", "source": "data/rows/*.tfrecord"},
        "runs": {"kind": "mesh", "source": f"data/runs/{{run}}/{case.name}"},
    }
    lab.save()
    expected = {name: content for name, content in lab.from_nothing().items() if not name.endswith("manifest.json")}
    url, options = (web.url, {}) if protocol == "http" else bucket(lab.data)
    for name, settings in lab.datasets.items():
        lab.change(name, source=settings["source"].replace("data", url, 1), storage_options=options)
    assert "sea: a run will first download 1 file" in lab.snakemake("-n").stdout
    assert not web.downloads.total()
    output = lab.snakemake().stdout
    assert without_manifests(lab) == expected
    assert "download 3 files" in output
    lab.assert_idle()
    assert set(web.downloads.values()) <= {1}


def test_dates_are_those_that_the_splits_need_and_a_404_is_a_gap(years, web):
    (years.data / "t" / "t2002.nc").unlink()
    years.change("a", splits={"train": [2001, 2003]})
    years.build()
    assert_years(years, [2001, 2003])
    assert set(+web.downloads) == {"/t/t2001.nc", "/t/t2003.nc"}
    years.change("a", window=2)
    assert years.datakiln("status", check=False).startswith("a: a run will first download 1 file (")
    years.change("a", splits={"train": [1980, 1981]}, source=web.url + "/t/other{year}.nc")
    with pytest.raises(DataError, match=r"other\{year\}.nc: the server has no such file for the dates of `splits`"):
        years.build()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_dropped_connection_goes_on_where_it_stopped_and_a_500_is_tried_again(years, web, resumes):
    web.faults, web.resumes = {"t2001.nc": ["drop", "drop"], "t2002.nc": [500, 503]}, resumes
    years.build()
    assert_years(years, [2001, 2002])
    assert web.bytes_sent == pytest.approx(
        (years.data / "t" / "t2001.nc").stat().st_size * (2 if resumes else 3), abs=2
    )


@pytest.mark.parametrize(
    ("fault", "message"),
    [(500, r"t2001.nc: the request failed \(HTTP 500\)"), (403, "access is refused"), ("login", "asks for a login")],
)
def test_a_lasting_fault_is_named_and_leaves_the_results(years, web, fault, message):
    years.build()
    before, web.faults = years.published(), {"t2001.nc": [fault] * 99}
    with pytest.raises(DataError, match=message):
        years.build()
    assert years.published() == before


def test_a_server_that_is_gone_stops_that_dataset_alone_and_frozen_needs_none(years, web):
    years.build()
    before = years.published()
    web.stop()
    years.datasets["files"] = {"kind": "archive", "source": "data/files"}
    years.save()
    output = years.snakemake(check=False).stdout
    assert ["Connection refused" in output, "files: 1 stage built" in output, "Traceback" in output] == [
        True,
        True,
        False,
    ]
    years.change("a", frozen=True)
    years.assert_idle()
    assert before.items() <= years.published().items()


def test_a_changed_file_is_fetched_again_and_one_that_is_gone_is_kept(years, web):
    years.snakemake()
    write_years(years.data / "t", [2002], offset=7)
    (years.data / "t" / "t2001.nc").unlink()
    [cube] = years.results.glob("a/*_a.npy")
    years.snakemake(cube.relative_to(years.folder))
    years.datakiln("clean", "--force")
    years.snakemake("--forceall")
    assert_years(years, [2001])
    assert_years(years, [2002], offset=7)
    assert +web.downloads == {"/t/t2001.nc": 1, "/t/t2002.nc": 2}

    years.change("a", splits={"train": [2001, 2003]})
    assert "Ask for results/a/manifest.json" in years.snakemake(cube.relative_to(years.folder), check=False).stdout
    years.change("a", source="data/t/*.nc")
    assert "its server may no longer have it" in years.datakiln("clean")
    years.datakiln("clean", "--force")
    assert not list(years.results.glob(".store/.downloads/files/**/*.nc"))


def test_a_kill_leaves_no_half_file_and_the_next_run_goes_on(years, web):
    web.faults = {"t2001.nc": ["stall"]}
    run = years.start()
    wait_for(
        lambda: (
            any(path.stat().st_size for path in years.results.glob(".store/.downloads/partial/*"))
            and list(years.results.rglob("t2002.nc"))
        )
    )
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert not list(years.results.rglob("t2001.nc"))
    years.snakemake("--unlock")
    years.snakemake()
    assert_years(years, [2001, 2002])
    assert web.bytes_sent == 2 * (years.data / "t" / "t2001.nc").stat().st_size


def test_a_disk_that_takes_no_more_is_named_and_the_next_run_goes_on(years):
    output = years.run(["prlimit", "--fsize=20000", *years.snakemake_command()], check=False).stdout
    assert "nc: File too large" in output
    years.build()
    assert_years(years, [2001, 2002])


def test_a_secret_reaches_the_server_and_no_file_or_output(years, web, bucket):
    signed = web.url.replace("//", f"//me:{SECRET}@") + f"/t/t{{year}}.nc?Signature={SECRET}&other={SECRET}"
    weatherbench(years.data / "era5.zarr", 2)
    url, options = bucket(years.data / "era5.zarr")
    years.report, years.datasets["b"] = True, from_zarr(url) | {"storage_options": options}
    years.change("a", source=signed)
    outputs = [years.snakemake("--verbose", "-p").stdout, years.datakiln("inspect", "results/a")]
    assert all(login and query.endswith(f"other={SECRET}") for query, login in web.requests)
    outputs += [
        years.datakiln("init", "new", signed.format(year=2001)),
        years.datakiln("inspect", signed.format(year=2001)),
    ]
    web.faults = {"t2001.nc": [401] * 99}
    outputs += [years.snakemake(check=False).stdout, years.datakiln("status", check=False)]
    for mistake in ({"source": [signed, {}]}, {"window": signed}, {"storage_options": f"secret={SECRET}"}):
        years.change("a", **mistake)
        outputs.append(years.datakiln("status", check=False))
    assert [output for output in outputs if SECRET[-7:] in output] == []
    holders = {path.name for path in years.folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()}
    assert holders == {"config.yaml"}


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("https://me:p/a@ss@host:8080/a@b.nc?sig=1&se=2", "https://host:8080/a@b.nc"),
        ("https://token@host/a.nc", "https://host/a.nc"),
        ("s3://bucket/t?.nc", "s3://bucket/t?.nc"),
        ("zip://a/*.nc::HTTP://me:pw@host/a.zip", "zip://a/*.nc::http://host/a.zip"),
    ],
)
def test_an_address_is_shown_without_its_login_and_signature(given, shown):
    assert str(address_in(given)) == shown


def weatherbench(path, zarr_format):
    """Laid out as WeatherBench 2's stores are: longitude before latitude, and all levels in one chunk."""
    times, random = pd.date_range("2000-01-01", "2002-12-31", freq="D"), np.random.default_rng(0)
    coordinates = {
        "time": times,
        "level": [500, 850],
        "longitude": np.arange(0, 360, 30.0),
        "latitude": np.arange(-75, 90, 30.0),
    }
    variables = {name: (list(coordinates), random.random((len(times), 2, 12, 6), "f4")) for name in ("t", "z", "q")}
    dataset = xr.Dataset(variables, coordinates)
    dataset.to_zarr(
        path, mode="w", zarr_format=zarr_format, encoding={name: {"chunks": (183, 2, 12, 1)} for name in variables}
    )
    return dataset


def from_zarr(url):
    source = {"path": url, "variables": ["z", "t"], "select": {"level": 850}}
    return SETTINGS | {"sources": {"era5": source}, "time_step": "day", "splits": {"train": [2001, 2001]}}


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_of_a_zarr_store_only_the_chosen_chunks_are_requested(unbuilt_lab, web, zarr_format):
    lab, store = unbuilt_lab, weatherbench(unbuilt_lab.data / "era5.zarr", zarr_format)
    lab.datasets = {"a": from_zarr(web.url + "/era5.zarr") | {"grid": {"like": "era5", "latitude": [70, 80]}}}
    lab.save()
    web.faults = {"2.0.0.5": [500], "2/0/0/5": ["drop"]}
    lab.build()
    expected = store.sel(level=850, time="2001", latitude=[75]).transpose("time", "latitude", "longitude")
    np.testing.assert_array_equal(open_dataset(lab.results / "a", "train").z, expected.z)
    chunks = {name.replace("/c/", "/").replace(".", "/")[len("/era5/zarr/") :] for name in +web.downloads}
    assert {name for name in chunks if name[:2] in ("t/", "z/", "q/")} == {
        f"{name}/{time}/0/0/{row}" for name in "tz" for time in (2, 3) for row in (3, 4, 5)
    }
    assert lab.build() == []


def test_a_chunk_that_is_rewritten_in_a_bucket_is_seen(unbuilt_lab, bucket):
    lab, store = unbuilt_lab, weatherbench(unbuilt_lab.data / "era5.zarr", 2)
    url, options = bucket(lab.data / "era5.zarr")
    lab.datasets = {"a": from_zarr(url) | {"storage_options": options}}
    lab.save()
    lab.build()
    (lab.folder / "new" / "t").mkdir(parents=True)
    (lab.folder / "new" / "t" / "2.0.0.0").write_bytes((lab.data / "era5.zarr" / "q" / "2.0.0.0").read_bytes())
    bucket(lab.folder / "new")
    lab.build()
    assert open_dataset(lab.results / "a", "train").t[0, 0, 0] == store.q[366, 1, 0, 0]


@pytest.mark.parametrize("arguments", [["/t/*.nc"], ["/t"], ["/t/t2001.nc", "/t/t2002.nc"]])
def test_init_takes_urls_and_the_run_downloads_nothing_again(years, web, arguments):
    years.config_file.unlink()
    years.datakiln("init", ".", *(web.url + argument for argument in arguments))
    assert [web.url in years.config_file.read_text(), ".downloads" in years.config_file.read_text()] == [True, False]
    years.build()
    assert set((+web.downloads).values()) == {1}
    assert len(+web.downloads) == (2 if arguments[1:] else 4)


RULE = """
from datakiln import SNAKEFILE


include: SNAKEFILE


rule download:
    input: "data/t/t{year}.nc"
    output: "made/t{year}.nc"
    shell: "cp {input} {output}"


rule datakiln:
    default_target: True
    input: rules.all.input
"""


def test_a_source_that_the_users_own_rule_makes_is_made_first_and_kept_fresh(years):
    years.snakefile = years.folder / "Snakefile"
    years.snakefile.write_text(RULE)
    years.datasets["b"] = SETTINGS | {"source": "data/t/t2003.nc", "normalizer": "results/a", "splits": {"new": 2003}}
    years.change("a", source="made/t{year}.nc")
    years.snakemake()
    assert sorted(os.listdir(years.folder / "made")) == ["t2001.nc", "t2002.nc"]
    assert_years(years, [2001, 2002])
    years.assert_idle()
    write_years(years.data / "t", [2002], offset=3)
    years.snakemake()
    assert_years(years, [2002], offset=3)
    assert years.datakiln("status").startswith("a: up to date\nb: up to date")
