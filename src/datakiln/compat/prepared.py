"""A source that is made ready for a fit and a cube within one process, without Snakemake and without the store."""

from pathlib import Path

from datakiln.core.reuse import never_reuse
from datakiln.core.stage import Dataset
from datakiln.grid.formats.detection import ARRAY_FORMATS, find_sources, format_of
from datakiln.grid.legacy import conventions_of
from datakiln.grid.normalizer import Fit
from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.cube.from_blocks import write_cube_from_blocks
from datakiln.grid.stages.cube.from_rows import write_cube_from_rows
from datakiln.grid.stages.fit.from_blocks import fit_blocks
from datakiln.grid.stages.fit.from_rows import TableCatalog, fit_rows
from datakiln.grid.stages.load.maps import load_maps
from datakiln.grid.stages.load.options import LoadOptions, paths_of
from datakiln.grid.stages.load.plan import plan_loads
from datakiln.grid.stages.maps.catalog import BlockCatalog
from datakiln.grid.stages.options import (
    BlockCubeOptions,
    BlockInput,
    FitOptions,
    RowCubeOptions,
    RowInput,
    ScanOptions,
    SpanOptions,
)
from datakiln.grid.stages.scan.scan import scan_table
from datakiln.grid.stages.span import SourceExtent
from datakiln.grid.tables.convert import convert_sources
from datakiln.grid.tables.table import SourceTable

THREADS = 2


class ScannedTable:
    """A table whose axes and months have been found. Its rows are read where they lie."""

    def __init__(self, path: Path, scratch: Path) -> None:
        sources = find_sources(path)
        convert_sources(sources, {}, scratch)
        table = SourceTable(sources, scratch, {})
        self._grid = scan_table(table, ScanOptions({}, "month", as_found=True), threads=THREADS)
        self._rows = RowInput(missing_values=())
        self.catalog = TableCatalog(self._grid)
        self.latitude, self.longitude = tuple(self._grid.latitude.values), tuple(self._grid.longitude.values)

    def fit(self, options: FitOptions, split: str) -> Fit:
        return fit_rows(self._grid, options, self._rows, threads=THREADS, split=split)

    def write_cube(self, fit: Fit, span: SpanOptions, split: str, out: Path) -> None:
        write_cube_from_rows(self._grid, fit, RowCubeOptions(self._rows, span), split, out, threads=THREADS)


class LoadedArrays:
    """A file of arrays, such as NetCDF, whose maps have been loaded into blocks for the dates of `options`."""

    def __init__(self, path: Path, options: FitOptions, scratch: Path) -> None:
        # Loading looks at no split, window or patch, so these settings go without them.
        settings = GridSettings.model_construct(  # type: ignore[call-arg]
            source=path, target=options.channels.targets, columns=options.channels.columns, legacy=True
        )
        # The plan is cached in `scratch` and goes with it, so it needs no key of the code.
        dataset = Dataset("compat", settings, scratch, code_key=lambda *_: "", publisher_of=lambda _: None)
        loads = plan_loads(dataset, "month")
        self._layout = loads.layout
        self._extent = SourceExtent(loads.layout.timeline, loads.steps, loads.name)
        self._blocks: dict[str, Path] = {}
        for stage in loads.needs(self._extent.steps_within(options.dates, "the split")):
            assert isinstance(stage.options, LoadOptions)
            self._blocks[stage.label] = folder = scratch / stage.label
            folder.mkdir()
            load_maps(paths_of(stage.sources), stage.options, folder, never_reuse)
        self.catalog = BlockCatalog(loads.layout, {}, {})
        self.latitude, self.longitude = loads.layout.latitude, loads.layout.longitude

    def fit(self, options: FitOptions, split: str) -> Fit:
        steps = self._extent.steps_within(options.dates, split)
        return fit_blocks(self._blocks, options, self._input(steps), threads=THREADS)[0]

    def write_cube(self, fit: Fit, span: SpanOptions, split: str, out: Path) -> None:
        found = self._extent.span_of(span, conventions_of(legacy=True), split)
        options = BlockCubeOptions(self._input(found.steps), found.first_label, is_time_first=False)
        write_cube_from_blocks(self._blocks, fit, options, split, out, threads=THREADS)

    def _input(self, steps: range) -> BlockInput:
        return BlockInput(self._layout, (steps.start, steps.stop), {})


PreparedSource = ScannedTable | LoadedArrays


def prepare_source(path: Path, options: FitOptions, scratch: Path) -> PreparedSource:
    """Prepare a source by the format that its first bytes show. Temporary files go into the folder `scratch`."""
    return LoadedArrays(path, options, scratch) if format_of(path) in ARRAY_FORMATS else ScannedTable(path, scratch)
