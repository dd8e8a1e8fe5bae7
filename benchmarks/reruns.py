"""What a run with nothing to do costs, beside an empty Snakemake workflow."""

import json
import shutil
import sys
from pathlib import Path

from benchmarks.measure import Run, heading, is_quick, medians, ratio_row, row, run, scratch
from benchmarks.synthetic import write_files
from datakiln.core.locations import BUNDLE, SNAKEFILE
from datakiln.pipeline.config.files import DEFAULT_CONFIG, read_config_file

ROUNDS = 7


def snakemake(folder: Path, *arguments: object) -> Run:
    return run([sys.executable, "-m", "snakemake", "--cores", 16, *arguments], cwd=folder)


def built(folder: Path, config: dict[str, object]) -> Path:
    shutil.copytree(BUNDLE / "resources", folder / "resources")
    (folder / "config").mkdir()
    (folder / DEFAULT_CONFIG).write_text(json.dumps(config))
    snakemake(folder, "--snakefile", SNAKEFILE)
    return folder


def rerun(folder: Path) -> Run:
    done = snakemake(folder, "--snakefile", SNAKEFILE, "--workflow-profile", BUNDLE / "profiles" / "default")
    if "Nothing to be done" not in max((folder / ".snakemake" / "log").iterdir()).read_text():
        sys.exit(f"The rerun in {folder} had work to do.")
    return done


def main(datasets: int, files: int) -> None:
    example = read_config_file(BUNDLE / DEFAULT_CONFIG)
    kinds = list(example["datasets"].values())
    with scratch() as name:
        root = Path(name)
        (root / "empty").mkdir()
        (root / "empty" / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
        many = {f"set{number}": kinds[number % len(kinds)] for number in range(datasets - 1)}
        write_files(root / "files", files, 1)
        many["files"] = {"kind": "archive", "source": str(root / "files")}
        small, large = built(root / "small", example), built(root / "large", {"datasets": many})
        contenders = {
            "empty": lambda: snakemake(root / "empty"),
            "small": lambda: rerun(small),
            "large": lambda: rerun(large),
        }
        runs = medians(contenders, ROUNDS)

    heading("A run with nothing to do")
    row("An empty Snakemake workflow", f"{runs['empty'].seconds:.2f} s")
    for label, case, goal in (
        ("The example", "small", 1.5),
        (f"{datasets} datasets of all kinds, one a folder of {files:,} files", "large", 3),
    ):
        ratio_row(label, runs[case], runs["empty"], "that", at_most=goal)


if __name__ == "__main__":
    main(*((4, 1000) if is_quick(__doc__) else (100, 100_000)))
