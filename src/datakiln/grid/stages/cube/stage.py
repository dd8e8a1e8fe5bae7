"""The work of the cube stage. What only rows or only blocks need is imported where it is used, as imports take time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from datakiln.core.sources import Source
from datakiln.grid.format import NORMALIZER_FILE
from datakiln.grid.normalizer import read_stored_fit
from datakiln.grid.stages.options import BlockCubeOptions, CubeOptions


def write_cube(
    options: CubeOptions, sources: Sequence[Source], inputs: Mapping[str, Path], split: str, out: Path, *, threads: int
) -> None:
    """Write one split's cube into `out`. `inputs` are the needed stages' folders, by label."""
    fit = read_stored_fit(inputs["fit"] / NORMALIZER_FILE)
    if isinstance(options.cube, BlockCubeOptions):
        from datakiln.grid.stages.cube.from_blocks import write_cube_from_blocks

        write_cube_from_blocks(inputs, fit, options.cube, split, out, threads=threads)
    else:
        from datakiln.grid.stages.cube.from_rows import write_cube_from_rows
        from datakiln.grid.stages.scan.grid import GridTable

        grid = GridTable.load(inputs["scan"], sources, inputs.get("convert"))
        write_cube_from_rows(grid, fit, options.cube, split, out, threads=threads)
