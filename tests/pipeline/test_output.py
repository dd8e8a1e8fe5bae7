"""What a run prints."""

import os
import re
import signal

from tests.lab import wait_for


def test_a_run_prints_a_row_and_a_summary_and_the_flags_bring_back_snakemakes_detail(lab):
    lab.change("sea", patch=4)
    assert len(re.findall(r"^rule grid_index:", lab.snakemake("--dry-run").stdout, re.MULTILINE)) == 3
    _profile, row, summary, *rest = lab.snakemake().stdout.splitlines()
    assert re.fullmatch(r"sea  3 indexes  \d:\d\d", row)
    assert re.fullmatch(r"sea: 3 stages built, 5 reused\. 13 files, .* kB, in results/sea", summary)
    assert [line for line in rest if not line.startswith("  warning: ")] == ["2 other datasets left untouched."]

    (lab.data / "files" / "new.txt").touch()
    output = lab.snakemake("--verbose").stdout
    assert "rule archive_pack:" in output
    assert "files: 1 stage built" in output


def test_one_datasets_failure_does_not_stop_the_others_and_is_the_last_thing_shown(lab):
    (lab.data / "files" / "new.txt").touch()
    os.truncate(lab.data / "flow" / "test.tfrecord", 5000)
    output = lab.snakemake("--resources", "attempt=1", check=False).stdout
    before, error = output.split("\nflow: ")
    assert "files: 1 stage built" in before
    assert "test.tfrecord" in error
    assert len(error.splitlines()) == 2


def test_a_job_that_is_killed_is_named(lab):
    (lab.data / "files" / "new.txt").touch()
    lab.inject("die")
    assert "files: the job pack ended without a message" in lab.snakemake(check=False).stdout.splitlines()[-2]


def test_ctrl_c_prints_no_traceback_and_leaves_no_draft(lab):
    (lab.data / "files" / "new.txt").touch()
    lab.inject("hold", lab.folder / "never")
    run = lab.start()
    wait_for((lab.folder / "faults" / "archive_pack").exists)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(60) != 0
    output = (lab.folder / "run.log").read_text()
    assert "Traceback" not in output
    assert "without a message" not in output
    assert not [*lab.results.glob(".store/*/*.partial"), *lab.results.glob(".store/*/*.alive")]


def test_a_limit_on_the_size_of_files_is_named_without_hdf5s_text(lab):
    lab.keep_only("flow")
    lab.change("flow", splits=["train"], static="tiled")
    output = lab.run(["prlimit", "--fsize=100000", *lab.snakemake_command()], check=False).stdout
    assert re.search(r"flow: .*File too large\. Raise the limit.*\n$", output), output
    assert "errno" not in output


def test_a_config_file_that_is_nested_too_deeply_gives_no_traceback(project):
    (project.folder / "deep.yaml").write_text("datasets: " + "[" * 2000 + "]" * 2000)
    output = project.snakemake("--configfile", "deep.yaml", check=False).stdout
    assert "nested too deeply" in output
    assert "Traceback" not in output


def test_what_a_cluster_says_of_a_job_that_it_refuses_is_shown(lab):
    (lab.data / "files" / "new.txt").touch()
    cluster = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", "exit 7;", "--jobs", "1"]
    output = lab.snakemake(*cluster, check=False).stdout
    assert "files: the job pack failed.\nError submitting jobscript (exit code 7)" in output
