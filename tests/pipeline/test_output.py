"""What a run prints."""

import io
import os
import re
import signal
from pathlib import Path

from datakiln.pipeline.run.display import ProgressDisplay
from tests.lab import wait_for
from tests.pipeline.downloads import stock_downloads


def test_a_run_prints_a_row_and_a_summary_and_the_flags_bring_back_snakemakes_detail(lab):
    lab.change("sea", patch=4)
    assert len(re.findall(r"^rule grid_index:", lab.snakemake("--dry-run").stdout, re.MULTILINE)) == 3
    _profile, row, summary, *rest = lab.snakemake().stdout.splitlines()
    assert re.fullmatch(r"sea  3 indexes  \d:\d\d", row)
    assert re.fullmatch(r"sea: 3 stages built, 7 reused\. 13 files, .* kB, in results/sea", summary)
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


def test_the_warnings_of_planning_come_before_the_error_of_a_job(unbuilt_lab):
    lab = stock_downloads(unbuilt_lab, months=3)
    (lab.data / "co2.csv").write_text("year,month,co2\n2010,1,390\n2010,2,391\n")
    lab.change("ocean", splits={"train": [2000, 2000]})
    warnings, _, error = lab.snakemake(check=False).stdout.rpartition("\nocean: ")
    assert "\nocean: warning: `sst` covers 2000-01 to 2000-03, and `co2` covers 2010-01 to 2010-02" in warnings
    assert not error.startswith("warning")


def test_the_warnings_of_planning_come_before_its_own_error(unbuilt_lab):
    lab = stock_downloads(unbuilt_lab, months=3)
    (lab.data / "co2.csv").write_text("year,month,co2\n2010,1,390\n2010,2,391\n")
    lab.change("ocean", splits={"train": [2010, 2010]})
    warnings, _, error = lab.snakemake(check=False).stdout.rpartition("\nocean: ")
    assert warnings.count("ocean: warning: `sst` covers 2000-01 to 2000-03") == 1
    assert "train" in error
    assert not lab.records()


def test_a_terminal_shows_a_row_while_its_jobs_run_with_their_latest_progress(unbuilt_lab, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("datakiln.grid.plan.periods.MOST_YEARS_IN_A_JOB", 1)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.chdir(stock_downloads(unbuilt_lab, months=13).folder)
    unbuilt_lab.change("ocean", splits={"train": [2000, 2001]})
    plan, display = unbuilt_lab.plans()["ocean"], ProgressDisplay(screen := Terminal())
    display.expect(plan, plan.stages)
    Path("job.log").write_text("2025-01-02 10:00:00,000 INFO decoding 40% of 1.0 GB\n")
    try:
        for year in (2000, 2001):
            display.job_started("ocean", f"load-sst-{year}", "job.log")
        display.job_ended("ocean", "load-sst-2000", failed=False)
        wait_for(lambda: re.search("ocean  load sst  1/2 years .* load-sst-2001: decoding 40%", screen.getvalue()), 20)
        display.job_ended("ocean", "load-sst-2001", failed=False)
    finally:
        display.close()
    assert screen.getvalue().count("2/2 years") == 1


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
