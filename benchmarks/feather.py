"""From ten years of a global monthly table to a cube, beside pandas and scikit-learn."""

import sys
from pathlib import Path

from benchmarks.measure import (
    BASELINES,
    Run,
    heading,
    is_quick,
    medians,
    memory_rows,
    ratio_row,
    row,
    run,
    run_snakemake,
    run_stages,
    scratch,
)
from benchmarks.synthetic import FIRST_YEAR, ocean_settings, write_ocean_feather


def building(root: Path, years: int, goal: float | None = None) -> dict[str, Run]:
    """Print the time and memory of a build beside the baseline's, and return each stage's run by its label."""
    source = write_ocean_feather(root / "sea.feather", years)
    settings, stages = ocean_settings(source, years), {}

    def all_stages() -> Run:
        stages.update(run_stages(root, settings))
        return Run(sum(each.seconds for each in stages.values()), max(each.peak_mb for each in stages.values()))

    baseline = [
        sys.executable,
        BASELINES / "pandas_cube.py",
        source,
        root / "baseline.npy",
        FIRST_YEAR,
        FIRST_YEAR + years - 1,
    ]
    runs = medians(
        {"pandas": lambda: run(baseline), "stages": all_stages, "whole": lambda: run_snakemake(root, {"a": settings})}
    )
    row(f"{years} years: pandas and RobustScaler, not synced", str(runs["pandas"]))
    ratio_row(f"{years} years: the stages together", runs["stages"], runs["pandas"], "pandas", at_least=3)
    ratio_row(f"{years} years: the whole `snakemake` command", runs["whole"], runs["pandas"], "pandas", at_least=goal)
    share = runs["stages"].peak_mb / runs["pandas"].peak_mb
    row(
        f"{years} years: peak memory",
        f"{runs['stages'].peak_mb:,.0f} MB, {share:.1%} of pandas'",
        "at most 10%",
        share <= 0.1,
    )
    return stages


def main(years: int) -> None:
    heading("A table in feather: 180 x 360 cells, 14 columns, 777,600 rows a year")
    with scratch() as name:
        memory_rows({f"{years} years": building(Path(name), years)})


if __name__ == "__main__":
    main(2 if is_quick(__doc__) else 10)
