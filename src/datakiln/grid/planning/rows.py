"""The stages that read tables on one grid directly: convert, scan, and then a fit and cubes from rows."""

import json
from collections.abc import Sequence

from datakiln.core.sources import Source
from datakiln.core.stage import Cost, Stage, Workload
from datakiln.grid.format import GRID_FILE
from datakiln.grid.planning.normalizer import NormalizerTraits, fit_options, saved_fit_options
from datakiln.grid.planning.sampling import span_options
from datakiln.grid.settings import GridSettings
from datakiln.grid.formats.detection import format_of
from datakiln.grid.stages.options import (
    ConvertOptions,
    CubeOptions,
    NormalizerOptions,
    RowCubeOptions,
    RowInput,
    ScanOptions,
)

# A thread of the fit holds a sample of one column, and the few batches that it is reading.
FIT_BYTES_PER_THREAD = 2e8


class RowPlanner:
    """Plans the stages that read the source. `plan` adds what they need of one another, and what they publish."""

    def __init__(self, settings: GridSettings, sources: Sequence[Source], normalizer: NormalizerTraits) -> None:
        self._settings, self._sources = settings, tuple(sources)
        self._input = RowInput(tuple(sorted(set(settings.missing_values))))
        coordinates = settings.coordinates.model_dump(exclude_none=True)
        convert = Stage(
            "convert",
            ConvertOptions(coordinates),
            sources=self._sources,
            libraries=("pyarrow",),
            cost=_convert_cost,
            product="conversion",
        )
        converted = () if all(format_of(source.path) == "arrow" for source in sources) else (convert,)
        scan = Stage(
            "scan",
            ScanOptions(coordinates, normalizer.time_step, as_found=normalizer.conventions.keeps_axes_as_found),
            sources=self._sources,
            needs=converted,
            borrowed=normalizer.borrowed,
            libraries=("pyarrow",),
            cost=_scan_cost,
        )
        self._needs = (*converted, scan)

    def fit_stage(self) -> Stage:
        how = saved_fit_options(self._settings) if self._settings.normalizer else fit_options(self._settings)
        return Stage("fit", NormalizerOptions(how, self._input), None, self._sources, self._needs, cost=_fit_cost)

    def cube_stage(self, split: str) -> Stage:
        options = CubeOptions(RowCubeOptions(self._input, span_options(self._settings, split)))
        return Stage("cube", options, split, self._sources, self._needs, cost=_cube_cost)

    def report_stage(self) -> Stage:
        return Stage("report")


def _convert_cost(work: Workload) -> Cost:
    return Cost.of(memory=6e8, traffic=8 * work.size)


def _scan_cost(work: Workload) -> Cost:
    return Cost.of(traffic=2 * work.size)


def _fit_cost(work: Workload) -> Cost:
    return Cost.of(memory=FIT_BYTES_PER_THREAD * work.threads, traffic=4 * work.size)


def _cube_cost(work: Workload) -> Cost:
    """Estimate a cube's cost. Each thread holds all steps of one latitude twice: as rows, and in order."""
    scanned = _scanned_sizes(work)
    size = 4 * scanned["cells"] * (scanned["columns"] + 3)
    return Cost.of(memory=2e8 + 3 * work.threads * size / scanned["latitudes"], traffic=2 * work.size + 3 * size)


def _scanned_sizes(work: Workload) -> dict[str, int]:
    """Return the table's sizes or, before the scan has run, a guess from the size of its files."""
    if "scan" in work.inputs:
        return dict(json.loads((work.inputs["scan"] / GRID_FILE).read_bytes())["sizes"])
    return {"cells": work.size // 40, "columns": 14, "latitudes": 180}
