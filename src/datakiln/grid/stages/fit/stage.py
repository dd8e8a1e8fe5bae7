"""The work of the fit stage. What only rows or only blocks need is imported where it is used, as imports take time."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from datakiln.core.disk import checksum
from datakiln.core.sources import Source
from datakiln.grid.format import NORMALIZER_FILE, NORMALIZER_MAPS_FILE, SCALERS_FILE
from datakiln.grid.normalizer import Fit, read_fit, write_fit
from datakiln.grid.stages.fit.saved import check_agreement, check_maps_file
from datakiln.grid.stages.fit.scalers import pickled_scalers
from datakiln.grid.stages.options import BlockInput, FitOptions, NormalizerOptions, RowInput, SavedFitOptions


def write_normalizer(
    options: NormalizerOptions,
    sources: Sequence[Source],
    inputs: Mapping[str, Path],
    borrowed: Sequence[Path],
    out: Path,
    *,
    threads: int,
) -> None:
    """Write a new fit into `out`, or the saved one that is `borrowed`. `inputs` are the needed stages' folders."""
    if isinstance(options.source, RowInput):
        fit = _of_rows(options.fit, options.source, sources, inputs, borrowed, threads)
    elif isinstance(options.fit, SavedFitOptions):
        fit = _saved_for_blocks(options.fit, options.source, borrowed, out)
    else:
        fit = _new_of_blocks(options.fit, options.source, inputs, out, threads)
    write_fit(fit, out / NORMALIZER_FILE)
    (out / SCALERS_FILE).write_bytes(pickled_scalers(fit))


def _of_rows(
    options: FitOptions | SavedFitOptions,
    source: RowInput,
    sources: Sequence[Source],
    inputs: Mapping[str, Path],
    borrowed: Sequence[Path],
    threads: int,
) -> Fit:
    from datakiln.grid.stages.fit.from_rows import check_rows_against, fit_rows
    from datakiln.grid.stages.scan.grid import GridTable

    grid = GridTable.load(inputs["scan"], sources, inputs.get("convert"))
    if isinstance(options, FitOptions):
        return fit_rows(grid, options, source, threads=threads)
    fit = _saved(options, borrowed)
    check_rows_against(grid, fit)
    return fit


def _new_of_blocks(options: FitOptions, source: BlockInput, inputs: Mapping[str, Path], out: Path, threads: int) -> Fit:
    from datakiln.grid.stages.fit.from_blocks import fit_blocks

    fit, maps = fit_blocks(inputs, options, source, threads=threads)
    if not (fit.mask or fit.anomalies):
        return fit
    maps.save(out / NORMALIZER_MAPS_FILE)
    return replace(fit, maps_checksum=checksum(out / NORMALIZER_MAPS_FILE))


def _saved_for_blocks(options: SavedFitOptions, source: BlockInput, borrowed: Sequence[Path], out: Path) -> Fit:
    from datakiln.grid.stages.maps.checks import check_layout_against

    fit = _saved(options, borrowed)
    check_layout_against(source.layout, fit, options)
    if fit.maps_checksum:
        check_maps_file(fit, borrowed[1])
        shutil.copyfile(borrowed[1], out / NORMALIZER_MAPS_FILE)
    return fit


def _saved(options: SavedFitOptions, borrowed: Sequence[Path]) -> Fit:
    fit = read_fit(borrowed[0])
    check_agreement(fit, options, "the `normalizer`")
    return fit
