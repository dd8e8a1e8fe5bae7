"""Regridding weights: worked out in a job of their own where a grid is curvilinear, and in each load otherwise."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.sources import Source
from datakiln.grid.align.regrid import Map, Regridder, Weights, copying_weights, default_method, rectilinear_weights
from datakiln.grid.field import Field, FieldReader
from datakiln.grid.format import WEIGHTS_FILE, RegridMethod
from datakiln.grid.grid import Floats, Grid, angles_from_east, places_of, unit_vectors
from datakiln.grid.stages.recipes import SourceRecipe, WeightsOptions

_MATRICES = ("area_shares", "bilinear")
_PARTS = ("data", "indices", "indptr")


def method_between(grid: Grid, source: SourceRecipe) -> RegridMethod | None:
    """Return how maps on this grid are brought onto the dataset's, or None if they are copied."""
    if grid.coincides_with(source.target):
        return None
    return source.regrid or default_method(grid, source.target)


def needs_weights_job(grid: Grid, source: SourceRecipe) -> bool:
    """Return whether the weights from this grid to the dataset's come from `write_weights`."""
    return bool((grid.curvilinear_shape or source.target.curvilinear_shape) and method_between(grid, source))


def write_weights(file: Source, options: WeightsOptions, out: Path) -> None:
    """Write those weights between two grids that the source's method needs. `file` holds the corners of its cells."""
    from datakiln.grid.align.curvilinear import GridPair

    grid, source, method = options.grid, options.source, method_between(options.grid, options.source)
    if grid.states_its_corners:
        corners = grid.corners()
    else:
        wanted = {options.field: range(0)}
        with options.format.reader().open_fields(file.path, source.read_options, wanted, out, None) as reader:
            corners = reader.cell_corners(options.field)
    pair = GridPair(grid, *corners, source.target)
    arrays: dict[str, Any] = {} if method == "conservative" else {"holders": pair.holders}
    is_needed = (method == "conservative" or source.min_cell_coverage > 0, method == "bilinear")
    for name in (name for name, needed in zip(_MATRICES, is_needed, strict=True) if needed):
        arrays |= {f"{name}_{part}": getattr(getattr(pair, name), part) for part in _PARTS}
    np.savez(out / WEIGHTS_FILE, **arrays)


def turning_angles(reader: FieldReader, field: Field, grid: Grid, target: Grid) -> Floats:
    """Return the angle from the target's x axis to that of a vector's components, in each cell of the vector's grid."""
    own = reader.axis_angles(field) if field.vector and field.vector.is_along_grid else np.zeros(grid.shape)
    if (projection := target.projection) is None:
        return own
    places = grid.centres() if grid.states_its_corners else places_of(unit_vectors(*reader.cell_corners(field)).sum(-2))
    with np.errstate(invalid="ignore"):  # The far side of the Earth may have no place in the plane.
        (y, x), step = projection.in_plane(*places), abs(projection.x[1] - projection.x[0]) / 100
        steps = unit_vectors(*projection.places(y, x + step)) - unit_vectors(*projection.places(y, x - step))
    return own - angles_from_east(steps, *places)


def weights_file(grid: Grid, inputs: Mapping[str, Path]) -> Path:
    """Return the weights of a grid among the folders of a load's needs, which are by label."""
    return next(folder for label, folder in inputs.items() if label.endswith(f"-{grid.key}")) / WEIGHTS_FILE


def regridder_of(grid: Grid | None, source: SourceRecipe, inputs: Mapping[str, Path]) -> Regridder:
    """Return what brings maps on this grid onto the dataset's. A series, which has no grid, stays as it is."""
    method = method_between(grid, source) if grid else None
    if grid is None or method is None:
        return Regridder(copying_weights(grid or source.target, source.target), "nearest")
    if not needs_weights_job(grid, source):
        return Regridder(rectilinear_weights(grid, source.target), method, source.min_cell_coverage)
    from scipy import sparse

    with np.load(weights_file(grid, inputs)) as file:
        size, shape = (source.target.size, grid.size), source.target.shape
        stored = {
            name: tuple(file[f"{name}_{part}"] for part in _PARTS) for name in _MATRICES if f"{name}_data" in file
        }
        holders = file["holders"].reshape(shape) if "holders" in file else None
    matrices = {name: sparse.csr_array(parts, size) for name, parts in stored.items()}
    area_share, interpolate = (partial(_product, matrices.get(name), shape) for name in _MATRICES)
    return Regridder(Weights(area_share, interpolate, partial(_at_holders, holders)), method, source.min_cell_coverage)


def _product(matrix: Any, shape: tuple[int, int], values: Map) -> Map:
    return np.asarray(matrix @ values.ravel()).reshape(shape)


def _at_holders(holders: NDArray[np.intp] | None, values: Map) -> Map:
    assert holders is not None
    return np.where(holders >= 0, values.ravel()[holders], np.nan)
