"""Reading a CSV table of about 1 GB and of a tenth of that, as a plain `source` and as one of `sources`."""

from functools import partial
from pathlib import Path

from pyarrow import csv

from benchmarks.measure import heading, is_quick, medians, memory_rows, ratio_row, row, run_stage, scratch
from benchmarks.synthetic import FIRST_YEAR, ocean_batches, ocean_settings
from datakiln.core.wording import size_text

MONTHS = 100


def write_csv(path: Path, months: int) -> None:
    with csv.CSVWriter(path, next(ocean_batches(1)).schema) as writer:
        for batch in ocean_batches(months):
            writer.write_batch(batch)


def settings_for(path: Path, stage: str) -> dict[str, object]:
    """A plain `source` is converted. Under `sources`, the same table is loaded."""
    settings = ocean_settings(path, 1)
    return settings if stage == "convert" else settings | {"source": None, "sources": {"sea": {"path": path}}}


def main(shrink: int) -> None:
    heading("Reading a CSV table")
    stages = {}
    with scratch() as folder:
        paths = [Path(folder, name, "sea.csv") for name in ("tenth", "all")]
        for path, months in zip(paths, (MONTHS // 10, MONTHS), strict=True):
            path.parent.mkdir()
            write_csv(path, months // shrink)
        sizes = {path: f"CSV of {size_text(path.stat().st_size)}" for path in paths}
        for verb, stage in (("Converting", "convert"), ("Loading", f"load-sea-{FIRST_YEAR}")):
            runs = medians({path: partial(run_stage, path.parent, settings_for(path, stage), stage) for path in paths})
            tenth, whole = (runs[path] for path in paths)
            ratio_row(f"{verb} a {sizes[paths[1]]}", whole, tenth, "a tenth of the rows", at_most=12)
            row("Its peak memory", f"{whole.peak_mb:,.0f} MB", "under 1 GB", whole.peak_mb < 1000)
            for path in paths:
                stages.setdefault(sizes[path], {})[stage] = runs[path]
    memory_rows(stages)


if __name__ == "__main__":
    main(10 if is_quick(__doc__) else 1)
