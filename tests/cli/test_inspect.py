import sys

import pytest

from tests.lab import writable


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("data/flow", ["velocity", "train"]),
        ("data/sea.feather", ["pco2", "2005"]),
        ("data/files", ["3"]),
        ("results/flow", ["Settings of flow", "train.h5", "velocity"]),
        ("results/sea", ["Settings of sea", "normalizer.json", "sss"]),
        ("results/files", ["Settings of files", "files.ffr", "deep"]),
        ("results/files/files.ffr", ["deep"]),
    ],
)
def test_inspect_describes_sources_and_results(lab, path, words):
    output = lab.datakiln("inspect", path)
    assert [word for word in words if word not in output] == []


def test_inspect_names_a_path_that_is_not_there(unbuilt_lab):
    assert "typo" in unbuilt_lab.datakiln("inspect", "typo", check=False)


def test_inspect_asks_for_one_dataset_of_the_results(lab):
    assert "results/<name>" in lab.datakiln("inspect", "results", check=False)


def test_inspect_names_a_kind_of_result_that_it_does_not_know(lab):
    manifest = lab.results / "files" / "manifest.json"
    writable(manifest).write_text(manifest.read_text().replace('"archive"', '"graph"'))
    assert lab.datakiln("inspect", "results/files", check=False).endswith("kind 'graph'.\nUpgrade datakiln.\n")


def test_a_warning_about_a_source_is_one_plain_line(project):
    (project.folder / "a.csv").write_text("lat,lon,year,sst\n0,0,2000,1\n0,1,2000,2\n,,,3\n")
    assert project.datakiln("inspect", "a.csv").startswith("warning: a.csv has rows with neither a place nor a time")


@pytest.mark.parametrize(("flag", "answer"), [("--help", "verify"), ("--version", "datakiln 0.")])
def test_help_and_version_import_nothing_heavy(project, flag, answer):
    program = "from datakiln.cli.app import main; main()"
    output = project.run([sys.executable, "-X", "importtime", "-c", program, flag]).stdout
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines() if line.startswith("import time")}
    assert answer in output
    assert "typer" in imported
    assert not imported & {"numpy", "yaml", "snakemake", "datakiln.pipeline.config.validation"}


def test_inspect_lists_the_settings_of_a_result_without_the_empty_ones(lab):
    rows = [line.split() for line in lab.datakiln("inspect", "results/sea").partition("Settings of")[2].splitlines()]
    assert ["scaler", "robust"] in rows
    assert "splits.train" in [row[0] for row in rows if row]
    assert [row for row in rows if "null" in row] == []


def test_a_sources_text_is_printed_without_its_control_characters(project):
    folder = project.folder / "in" / "\x1b[2Jcats\x07"
    folder.mkdir(parents=True)
    (folder / "a.txt").write_text("meow")
    project.configure(a={"kind": "archive", "source": "in"})
    project.build()
    outputs = [project.datakiln("inspect", "in"), project.datakiln("archive", "ls", "results/a/a.ffr")]
    (folder / "link").symlink_to("absent")
    outputs.append(project.datakiln("status", check=False))
    assert [r"\x1b[2Jcats\x07" in output and "\x1b" not in output for output in outputs] == [True] * 3
