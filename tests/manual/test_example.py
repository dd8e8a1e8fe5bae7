"""The example, built by the real workflow, and all that the manual does with it."""

import html
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from datakiln.pipeline.config.validation import validate_config
from tests.project import REPOSITORY, Project

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(language):
    return [
        text for page in PAGES for text in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("example"))
    (project.folder / "resources").symlink_to(REPOSITORY / "resources")
    shutil.copy(REPOSITORY / "config" / "config.yaml", project.config_file)
    project.output = project.snakemake().stdout
    return project


def test_a_run_ends_with_a_summary_and_a_second_has_nothing_to_do(example):
    assert re.search(
        r"sst: 9 stages built, 0 reused\. 14 files, .*\n  report: results/sst/report\.html", example.output
    )
    assert "Nothing to be done" in example.snakemake().stdout


def test_the_manuals_python_runs(example):
    programs = blocks("python")
    assert len(programs) >= 6
    example.run([sys.executable, "-c", "import sys\nfor text in sys.argv[1:]: exec(text, {})", *programs])


def test_the_manuals_archive_commands_run(example):
    [commands] = (text for text in blocks("sh") if text.startswith("datakiln archive"))
    for line in commands.splitlines():
        assert example.datakiln(*line.split()[1:])


def test_the_manuals_configs_are_valid():
    configs = [content for content in map(yaml.safe_load, blocks("yaml")) if "datasets" in content]
    assert len(configs) >= 5
    assert all(validate_config(content).datasets for content in configs)


def test_the_forecast_beats_persistence(example):
    output = example.run([sys.executable, REPOSITORY / "examples" / "forecast_sst.py"]).stdout
    errors = {name: float(error) for name, error in re.findall(r"(\w+): RMSE (\S+) K", output)}
    assert 0 < errors["forecast"] < errors["persistence"]


def test_snakemakes_own_report_holds_each_datasets(example):
    example.snakemake("--report", "all.html")
    page = (example.folder / "all.html").read_text()
    assert [name for name in ("flow", "sst", "shapes") if f"results/{name}/report.html" not in page] == []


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
    assert "flow=true,shapes=true,sst=true" in html.unescape(page.stdout), page.stderr
