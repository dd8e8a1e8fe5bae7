"""Starting the real workflow in the ways that people do."""

import json
import re
import shutil
import sys

import pytest

from datakiln.core.errors import DataError
from datakiln.pipeline.snakemake import SnakemakeRun
from tests.lab import DATASETS, Lab
from tests.project import REPOSITORY, Project, snippets

ODD = 'it\'s "données" $HOME; 数据'


def test_a_users_configfile_keeps_the_example_out_and_odd_paths_work(unbuilt_lab):
    lab = unbuilt_lab
    shutil.copy(REPOSITORY / "config" / "config.yaml", lab.config_file)
    lab.data.rename(lab.folder / f"{ODD} {{x}}")
    quoted = ODD.replace("'", "''")
    (lab.folder / f"{ODD}.yaml").write_text(
        f"""
        output_dir: 'out {quoted}'
        report: false
        datasets:
          écoulement: {{kind: mesh, source: '{quoted} {{x}}/flow', splits: [test]}}
          文件: {{kind: archive, source: '{quoted} {{x}}/files'}}
          sea: {{kind: grid, source: '{quoted} {{x}}/sea.feather', target: pco2, window: 3, patch: 2,
                splits: {{train: [2000, 2001]}}}}
        """,
        encoding="utf-8-sig",
        newline="\r\n",
    )
    lab.snakemake("--configfile", f"{ODD}.yaml")
    manifests = (lab.folder / f"out {ODD}").glob("*/manifest.json")
    assert {manifest.parent.name for manifest in manifests} == {"écoulement", "文件", "sea"}
    assert not lab.results.exists()


def test_a_users_directory_keeps_the_example_out_with_or_without_a_configfile(tmp_path):
    lab = Lab(tmp_path / ODD).stock()
    lab.keep_only("files")
    elsewhere = Project(tmp_path / "elsewhere")
    elsewhere.configure(other=DATASETS["files"])
    elsewhere.snakemake("--directory", lab.folder)
    assert [folder.name for folder in lab.results.glob("[!.]*")] == ["files"]
    elsewhere.snakemake("--directory", lab.folder, "--configfile", "config/config.yaml")
    assert sorted(folder.name for folder in lab.results.glob("[!.]*")) == ["files", "other"]
    assert not elsewhere.results.exists()


def test_a_directory_without_a_config_says_so(project):
    output = project.snakemake(check=False).stdout
    assert "there is no config/config.yaml" in output
    assert "Traceback" not in output


def test_mistakes_stop_the_run_before_any_job_without_a_traceback(unbuilt_lab):
    lab = unbuilt_lab
    lab.change("sea", pach=2)
    lab.change("flow", limit="all")
    output = lab.snakemake(check=False).stdout
    assert "sea: `pach` is not a setting. Did you mean `patch`?" in output
    assert "flow: `limit` cannot be 'all'" in output

    lab.datasets = {name: settings | {"source": f"data/no-{name}"} for name, settings in DATASETS.items()}
    lab.save()
    output += lab.snakemake(check=False).stdout
    for name in DATASETS:
        assert any(line.startswith(f"{name}: ") and f"data/no-{name}" in line for line in output.splitlines())
    assert "Traceback" not in output
    assert not lab.results.exists()


def test_planning_again_imports_nothing_heavy(unbuilt_lab):
    program = """
import sys
import datakiln.pipeline.wiring
from datakiln.pipeline.config.files import gather_config
from datakiln.pipeline.config.validation import validate_config
from datakiln.pipeline.plans import make_plans
[plan.receipt_key for plan in make_plans(validate_config(gather_config([]))).values()]
print(*sys.modules)
"""
    unbuilt_lab.run([sys.executable, "-c", program])  # Only the first run opens the sources.
    imported = set(unbuilt_lab.run([sys.executable, "-c", program]).stdout.split())
    assert {"datakiln.mesh.plan", "datakiln.grid.plan", "datakiln.archive.plan"} <= imported
    assert not imported & {"h5py", "fsspec", "sklearn", "matplotlib", "torch", "tensorflow", "snakemake"}


def import_as_module(lab, statement, needed):
    """Write the manual's Snakefile, with one more statement in the module. Its own rule notes the size of a file."""
    _, parent = snippets("guides/own-rules.md", "snakemake")
    parent = parent.replace('config["datakiln"]\n', f'config["datakiln"]\n    {statement}\n')
    parent = parent.replace("results/flow/train.h5", needed)
    parent = parent.replace("...", 'output: "size.txt"\n    shell: "wc -c < {input.data} > {output}"')
    lab.config_file.unlink()
    lab.snakefile = lab.folder / "Snakefile"
    lab.snakefile.write_text(parent)


def run_parent(lab, **datasets):
    config = {"epochs": 3, "datakiln": {"report": False, "datasets": datasets}}
    (lab.folder / "parent.json").write_text(json.dumps(config))
    return lab.snakemake("train", "--configfile", "parent.json").stdout


@pytest.mark.parametrize(("statement", "results"), [("", "results"), ('prefix: "inner"', "inner/results")])
def test_another_workflow_with_a_config_file_of_its_own_imports_this_one_as_a_module(unbuilt_lab, statement, results):
    lab = unbuilt_lab
    import_as_module(lab, statement, f"{results}/files/files.ffr")
    with lab.snakefile.open("a") as parent:
        parent.write("\nuse rule archive_pack from kiln as kiln_archive_pack with:\n    threads: 1\n")
    sizes = []
    for source in ("data/files", "data/files/deep"):
        run_parent(lab, files={"kind": "archive", "source": source})
        sizes.append(int((lab.folder / "size.txt").read_text()))
        assert sizes[-1] == (lab.folder / results / "files" / "files.ffr").stat().st_size
    assert sizes[0] > sizes[1]
    assert list(lab.folder.glob("logs/files/pack-*.log"))
    assert "Nothing to be done" in lab.snakemake("train", "--configfile", "parent.json").stdout


def test_a_module_borrows_a_normalizer_in_one_run_and_ends_with_the_summary_and_its_warnings(unbuilt_lab):
    lab, sea = unbuilt_lab, DATASETS["sea"] | {"splits": {"train": [2000, 2002]}}
    import_as_module(lab, "", "results/new/normalizer.json")
    new = sea | {
        "normalizer": "results/sea",
        "splits": {"a": [2004, 2005], "b": [2005, 2005]},
        "allow": ["overlapping_splits"],
    }
    output = run_parent(lab, new=new, sea=sea)
    [lent] = lab.results.glob(".store/sea/grid_fit-*/normalizer.json")
    assert (lab.results / "new" / "normalizer.json").read_bytes() == lent.read_bytes()
    assert output.count("new: 8 stages built") == 1
    assert "warning: allowed as `overlapping_splits`: the splits `a` and `b` overlap" in output


def test_the_manuals_additions_to_the_slurm_profile_reach_the_jobs(unbuilt_lab):
    lab = unbuilt_lab
    shutil.copytree(REPOSITORY / "profiles", lab.folder / "profiles")
    with (lab.folder / "profiles" / "slurm" / "config.yaml").open("a") as profile:
        profile.writelines(snippets("guides/cluster.md", "yaml"))
    output = lab.snakemake("--profile", "profiles/slurm", "--dry-run").stdout
    jobs = dict(re.findall(r"^rule (\w+):\n((?:    .*\n)+)", output, re.MULTILINE))
    assert "threads: 16" in jobs["mesh_convert"]
    asked = {"mem_mb=32000", "runtime=120", "slurm_account=my_account", "slurm_partition=my_partition"}
    assert asked <= set(re.findall(r"\w+=\w+", jobs["grid_fit"]))


def test_a_profile_that_names_rules_which_are_gone_still_runs(unbuilt_lab):
    profile = unbuilt_lab.folder / "mine" / "config.yaml"
    profile.parent.mkdir()
    profile.write_text("cores: 2\nset-threads: {grid_scan: 2}\nset-resources: {grid_convert: {mem_mb: 9000}}\n")
    unbuilt_lab.keep_only("sea")
    assert "sea/fit" in unbuilt_lab.rerun("--profile", "mine")


def test_a_cluster_job_opens_no_source_but_its_own(unbuilt_lab):
    """The scheduler here is a script that takes the other sources away, and then runs the job."""
    lab = unbuilt_lab
    (lab.folder / "submit.sh").write_text('rm -r data/flow data/sea.feather; sh "$1" > job.out 2>&1; echo 1')
    cluster = ["--executor", "cluster-generic", "--cluster-generic-submit-cmd", "sh submit.sh", "--jobs", "1"]
    assert lab.rerun("results/files/files.ffr", *cluster, "--seconds-between-status-checks", "1") == {"files/pack"}
    assert not (lab.data / "flow").exists()
    assert "files  archive  " in lab.output


def test_a_snakemake_without_an_internal_that_is_used_is_named():
    with pytest.raises(DataError, match=r"(?s)Snakemake has no `workflow\.modifier.*pip install"):
        SnakemakeRun(object())
