"""NetCDF, as rows. xarray undoes packing and fill values, and cftime reads any calendar."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.grid.format import COORDINATES, check_size
from datakiln.grid.sources.names import find_coordinates, missing_coordinate
from datakiln.grid.sources.tables.columns import ConversionNotes
from datakiln.grid.sources.tables.netcdf_length import check_length
from datakiln.grid.sources.tables.netcdf_times import covered_date, dates_of
from datakiln.grid.sources.tables.table import BATCH_ROWS, reading

BLOCK_VALUES = 1 << 23

_CF_UNITS = {"latitude": r"degrees?_?n(orth)?", "longitude": r"degrees?_?e(ast)?", "time": r"\w+ since .*"}


def netcdf_batches(
    path: Path, chosen: Mapping[str, str], notes: ConversionNotes, outline: bool
) -> Iterator[pa.RecordBatch]:
    """An `outline` has every time at one cell and every cell at one time, which is enough to describe the file."""
    options: dict[str, Any] = {"engine": "netcdf4", "decode_times": False, "decode_timedelta": False, "cache": False}
    with reading(path, "NetCDF", RuntimeError), xr.open_dataset(path.absolute(), **options) as opened:
        with prefixed(path):
            check_length(path)
            dataset, names = _with_three_axes(opened, chosen)
            dimensions = [str(dataset[names[role]].dims[0]) for role in _CF_UNITS]
            latitudes, longitudes, steps = (dataset.sizes[name] for name in dimensions)
            variables = _variables(dataset, dimensions, notes)
            check_size(latitudes, longitudes, steps, len(variables))
            times = dates_of(dataset, names["time"], notes)
        places = {role: dataset[names[role]].values for role in ("latitude", "longitude")}
        notes.coordinates = {name: name for name in (*times, *places)}
        notes.units = {name: str(each.attrs.get("units", "")) for name, each in variables.items()}
        order = [dimensions[2], *dimensions[:2]]
        shape = (steps, latitudes, longitudes)
        blocks: list[tuple[slice, ...]]
        if outline:
            blocks = [(slice(0, 1), slice(None), slice(None)), (slice(None), slice(0, 1), slice(0, 1))]
        else:
            blocks = _blocks(shape, [each.encoding.get("preferred_chunks", {}) for each in variables.values()], order)
        for block in blocks:
            columns = {name: values[block[0], None, None] for name, values in times.items()}
            columns |= {"latitude": places["latitude"][block[1], None], "longitude": places["longitude"][block[2]]}
            for name, variable in variables.items():
                columns[name] = _read_block(variable, dict(zip(order, block, strict=True)), name in notes.faults)
                columns[name] = _only_valid(name, variable, columns[name])
            yield from _batches_of(columns)


def _with_three_axes(dataset: xr.Dataset, chosen: Mapping[str, str]) -> tuple[xr.Dataset, dict[str, str]]:
    variables = {str(name): each for name, each in dataset.variables.items()}
    found = find_coordinates(variables, chosen)
    if "time" not in found and "year" in found:
        found["time"] = found["year"]
    for role, units in _CF_UNITS.items():
        marked = (
            name
            for name, each in variables.items()
            if name in dataset.coords
            and (each.attrs.get("standard_name") == role or re.fullmatch(units, str(each.attrs.get("units")), re.I))
        )
        name = found.get(role) or next(marked, None)
        if name is None and role == "time" and (date := covered_date(dataset)):
            dataset, name = dataset.assign_coords(time=date), "time"
        if name is None:
            raise missing_coordinate(role, variables)
        found[role] = name
        if dataset[name].ndim == 0:
            dataset = dataset.set_coords(name).expand_dims(name)
    dimensions = [dimension for role in _CF_UNITS for dimension in dataset[found[role]].dims]
    if len(set(dimensions)) != 3 or len(dimensions) != 3:
        raise DataError(
            "its latitude, longitude and time are not three separate axes, as on a curvilinear grid or along a track.\n"
            "Regrid it to latitudes and longitudes first, for example with `cdo remapbil`."
        )
    return dataset, found


def _variables(dataset: xr.Dataset, dimensions: list[str], notes: ConversionNotes) -> dict[str, xr.DataArray]:
    """The maps. One without time, such as a depth, is the same at every step."""
    maps = {
        str(name): each
        for name, each in dataset.data_vars.items()
        if set(dimensions[:2]) <= set(each.dims) and each.dtype.kind in "fiub" and name not in COORDINATES
    }
    for name, variable in maps.items():
        for extra in (each for each in variable.dims if each not in dimensions and variable.sizes[each] != 1):
            notes.faults[name] = (
                f": `{name}` has {variable.sizes[extra]:,} values of `{extra}` at each cell and time, and a channel "
                f"has one.\nLeave it out with `columns`, or choose one first: `ncks -d {extra},0 in.nc out.nc`."
            )
    return maps


def _blocks(shape: tuple[int, ...], chunks: list[dict[str, int]], order: list[str]) -> list[tuple[slice, ...]]:
    """Whole chunks of the file where memory allows, so that none is decompressed twice. Rows may come in any order."""
    budget = BLOCK_VALUES // (len(chunks) + 4)
    block = [
        max(1, min(size, max((each.get(name, 1) for each in chunks), default=1)))
        for name, size in zip(order, shape, strict=True)
    ]
    for axis in (2, 1, 0):
        block[axis] = max(1, min(shape[axis], block[axis] * max(1, budget // math.prod(block))))
    for axis in (0, 1):
        block[axis] = math.ceil(block[axis] / math.ceil(math.prod(block) / (4 * budget)))
    starts = (range(0, size or 1, step) for size, step in zip(shape, block, strict=True))
    return [
        tuple(slice(start, start + step) for start, step in zip(corner, block, strict=True))
        for corner in itertools.product(*starts)
    ]


def _read_block(variable: xr.DataArray, block: dict[str, slice], skipped: bool) -> NDArray[Any]:
    if skipped:
        return np.array(np.nan, np.float32)
    piece = variable.variable.isel({name: block.get(str(name), 0) for name in variable.dims}).load()
    values = np.asarray(piece.set_dims(list(block)).values)
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _only_valid(name: str, variable: xr.DataArray, values: NDArray[Any]) -> NDArray[Any]:
    """CF counts values outside the valid range as missing, and xarray leaves them in."""
    attributes, packing = variable.attrs, variable.encoding
    limits = np.ravel(
        attributes.get("valid_range", [attributes.get("valid_min", -np.inf), attributes.get("valid_max", np.inf)])
    )
    if limits.shape != (2,) or limits.dtype.kind not in "fiu" or np.isinf(limits).all():
        return values
    given = next(attributes[key] for key in ("valid_range", "valid_min", "valid_max") if key in attributes)
    if packing.get("_Unsigned") == "true" and (stored := np.asarray(given).dtype).kind == "i":
        # A classic file has no unsigned types, so 250 is written as the byte -6, in the limits too.
        limits = np.where(limits < 0, limits + 2.0 ** (8 * stored.itemsize), limits)
    scale, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)
    # Limits of the packed type are in packed units. Half a step of room keeps rounding from dropping the ends.
    low, high = np.sort(limits * np.float64(scale) + offset) if np.asarray(given).dtype.kind != "f" else limits
    room = abs(scale) / 2 if "scale_factor" in packing else 0
    invalid = (values < low - room) | (values > high + room)
    if not invalid.any():
        return values
    warn(f"`{name}` has values outside its valid range, {low:g} to {high:g}. They are read as missing.")
    return np.where(invalid, np.nan, values)


def _batches_of(columns: dict[str, NDArray[Any]]) -> Iterator[pa.RecordBatch]:
    flat = [
        each.astype(each.dtype.newbyteorder("="), copy=False).ravel() for each in np.broadcast_arrays(*columns.values())
    ]
    batch = pa.record_batch(flat, list(columns))
    return (batch.slice(start, BATCH_ROWS) for start in range(0, batch.num_rows or 1, BATCH_ROWS))
