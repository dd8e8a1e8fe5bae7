"""The example, built by the real workflow, and all that the manual does with it."""

import html
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import yaml

from datakiln.grid import Normalizer
from datakiln.pipeline.config.validation import validate_config
from tests.project import EXAMPLE, REPOSITORY, Project, snippets

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


def blocks(language, pages=PAGES):
    return [
        text for page in pages for text in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("example"))
    (project.folder / "resources").symlink_to(REPOSITORY / "resources")
    shutil.copy(REPOSITORY / "config" / "config.yaml", project.config_file)
    project.output = project.snakemake().stdout
    return project


def test_a_run_reads_as_a_few_lines_without_a_hash_and_a_second_has_nothing_to_do(example):
    assert re.search(
        r"sst: \d+ stages built, 0 reused\. 14 files, .*\n  report: results/sst/report\.html", example.output
    )
    assert len(example.output.splitlines()) <= 40
    assert not re.search("[0-9a-f]{16}", example.output)
    assert "Nothing to be done" in example.snakemake().stdout


def test_the_example_stays_under_three_megabytes():
    assert sum(path.stat().st_size for path in EXAMPLE.rglob("*") if path.is_file()) < 3e6


def test_the_examples_raw_files_give_the_index_and_the_mean_temperature_that_xarray_does(example):
    cube = np.load(example.results / "pacific" / "preprocessed_test_2010_2010_pacific.npy")
    normalizer, months = Normalizer.load(example.results / "pacific"), slice("2009-07", "2010-09")
    index = xr.load_dataset(EXAMPLE / "downloads" / "SOI_Darwin.nc").SOI_Darwin.sel(time=months)
    np.testing.assert_allclose(normalizer.inverse("soi", cube[4, 100, :, -2]), index, atol=1e-5)
    ostia = xr.load_dataset(EXAMPLE / "downloads" / "ostia_monthly.nc").surface_temperature
    east = ostia.sel(time=months, latitude=slice(-4, 4), longitude=slice(190, 240)).mean(("latitude", "longitude"))
    np.testing.assert_allclose(normalizer.inverse("sst", cube[:, 70:120, :, -1]).mean(axis=(0, 1)), east, atol=0.05)


def test_the_opening_config_is_the_examples():
    shown = yaml.safe_load(blocks("yaml", [REPOSITORY / "README.md"])[0])["datasets"]
    assert shown == {"pacific": yaml.safe_load((REPOSITORY / "config/config.yaml").read_text())["datasets"]["pacific"]}


def test_the_readmes_loader_runs_as_a_script_whose_workers_start_afresh(example):
    [program] = blocks("python", [REPOSITORY / "README.md"])
    start = 'import multiprocessing\nmultiprocessing.set_start_method("forkserver", force=True)\n'
    (example.folder / "train.py").write_text(start + program)
    output = example.run([sys.executable, "-W", "ignore", "train.py"]).stdout
    assert "torch.Size([128, 8, 8, 6, 6]) torch.Size([128, 8, 8, 1, 1])" in output


def test_the_python_of_the_mesh_reference_runs(example, monkeypatch):
    monkeypatch.chdir(example.folder)
    [program] = snippets("reference/mesh.md", "python")
    exec(program, names := {})
    assert len(names["velocity"]) == 10


def test_the_manual_is_short_and_each_guide_fits_two_screens():
    assert sum(len(page.read_text("utf-8").split()) for page in PAGES) <= 20_000
    assert max(len(page.read_text("utf-8").splitlines()) for page in REPOSITORY.glob("docs/guides/*.md")) <= 90


def test_every_link_of_the_manual_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, REPOSITORY / "config" / "README.md", REPOSITORY / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor and target.exists() else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            broken += [f"{page.name}: {path}#{anchor}"] * (not target.exists() or anchor not in ("", *anchors))
    assert broken == []


def test_the_manuals_configs_are_valid():
    configs = [content for content in map(yaml.safe_load, blocks("yaml")) if "datasets" in content]
    assert len(configs) >= 5
    assert all(validate_config(content).datasets for content in configs)


def test_snakemakes_own_report_holds_each_datasets(example):
    example.snakemake("--report", "all.html")
    page = (example.folder / "all.html").read_text()
    assert [name for name in ("pacific", "flow", "sst", "shapes") if f"results/{name}/report.html" not in page] == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1200])
def test_reports_load_in_a_browser_with_every_picture_and_no_sideways_scrolling(example, tmp_path, width):
    frames = "".join(
        f'<iframe width={width} src="{page.as_uri()}"></iframe>'
        for page in sorted(example.results.glob("*/report.html"))
    )
    probe = """onload = () => document.body.textContent = [...document.querySelectorAll("iframe")].map(frame => {
        const page = frame.contentDocument, images = [...page.images], root = page.documentElement;
        const drawn = images.length && images.every(image => image.naturalWidth);
        const whole = drawn && root.scrollWidth <= root.clientWidth;
        return `${page.querySelector("h1").textContent}=${Boolean(whole)}`;
    }).join()"""
    (tmp_path / "probe.html").write_text(f"{frames}<script>{probe}</script>")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium has no sandbox for root.
    page = subprocess.run(
        ["chromium", *flags, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "flow=true,pacific=true,shapes=true,sst=true" in html.unescape(page.stdout), page.stderr
