import sys

import pytest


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


@pytest.mark.parametrize(("flag", "answer"), [("--help", "verify"), ("--version", "datakiln 0.")])
def test_help_and_version_import_nothing_heavy(project, flag, answer):
    program = "from datakiln.cli.app import main; main()"
    output = project.run([sys.executable, "-X", "importtime", "-c", program, flag]).stdout
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines() if line.startswith("import time")}
    assert answer in output
    assert "typer" in imported
    assert not imported & {"numpy", "yaml", "snakemake", "datakiln.pipeline.config"}
