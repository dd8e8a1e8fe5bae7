"""NetCDF, as rows. xarray undoes packing and fill values, and cftime reads any calendar."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cftime
import netCDF4
import numpy as np
import pyarrow as pa
import xarray as xr
from numpy.typing import NDArray

from datakiln.core.errors import DataError, prefixed, warn
from datakiln.grid.layout import COORDINATES, check_size
from datakiln.grid.names import find_coordinates, missing_coordinate
from datakiln.grid.table.columns import Notes
from datakiln.grid.table.table import BATCH_ROWS, reading
from datakiln.grid.timeline import CALENDARS

BLOCK_VALUES = 1 << 23

_CF_UNITS = {"latitude": r"degrees?_?n(orth)?", "longitude": r"degrees?_?e(ast)?", "time": r"\w+ since .*"}


def netcdf_batches(path: Path, chosen: Mapping[str, str], notes: Notes, outline: bool) -> Iterator[pa.RecordBatch]:
    """An `outline` has every time at one cell and every cell at one time, which is enough to describe the file."""
    options: dict[str, Any] = {"engine": "netcdf4", "decode_times": False, "decode_timedelta": False, "cache": False}
    with reading(path, "NetCDF", RuntimeError), xr.open_dataset(path.absolute(), **options) as opened:
        with prefixed(path):
            _check_length(path)
            dataset, names = _with_three_axes(opened, chosen)
            dimensions = [str(dataset[names[role]].dims[0]) for role in _CF_UNITS]
            latitudes, longitudes, steps = (dataset.sizes[name] for name in dimensions)
            variables = _variables(dataset, dimensions, notes)
            check_size(latitudes, longitudes, steps, len(variables))
            times = _dates(dataset, names["time"], notes, path.name)
        places = {role: dataset[names[role]].values for role in ("latitude", "longitude")}
        notes.coordinates = {name: name for name in (*times, *places)}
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
            yield from _batches_of(columns)


def _check_length(path: Path) -> None:
    """The classic formats read as zeros past the end of a file that was cut short, so add up what must be there."""
    with netCDF4.Dataset(path.absolute()) as file:
        if not file.data_model.startswith("NETCDF3"):
            return
        word = 8 if file.data_model == "NETCDF3_64BIT_DATA" else 4
        offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8

        def counted_size(content: Any) -> int:
            size = len(content) if isinstance(content, str) else np.asarray(content).nbytes
            return word + size + -size % 4

        def attributes_size(owner: Any) -> int:
            return 4 + word + sum(counted_size(key) + 4 + counted_size(each) for key, each in vars(owner).items())

        needed = 3 * (4 + word) + sum(counted_size(name) + word for name in file.dimensions) + attributes_size(file)
        for name, variable in file.variables.items():
            needed += counted_size(name) + word * (2 + variable.ndim) + attributes_size(variable) + 4 + offset
            needed += math.prod(variable.shape) * variable.dtype.itemsize
    if (size := path.stat().st_size) < needed:
        raise DataError(f"it is cut short: {size:,} bytes, of at least {needed:,}.\nDownload or copy it again.")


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
        if (name := found.get(role) or next(marked, None)) is None:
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


def _variables(dataset: xr.Dataset, dimensions: list[str], notes: Notes) -> dict[str, xr.DataArray]:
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


def _dates(dataset: xr.Dataset, name: str, notes: Notes, file: str) -> dict[str, NDArray[Any]]:
    time = dataset[name]
    values, units = time.values, str(time.attrs.get("units", ""))
    if " since " not in units:
        return {"time": values.astype(str) if values.dtype.kind in "SO" else values}
    if (bounds := dataset.get(time.attrs.get("bounds"))) is not None and bounds.shape == (len(values), 2):
        starts, ends = bounds.values.T
        if (values == ends).all() and (starts < ends).all():
            warn(f"{file} stamps each interval with its end. Each is counted where its middle lies.")
            values = (starts + ends) / 2
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    try:
        if not np.isfinite(values).all():
            raise ValueError("some are missing")
        notes.calendar = CALENDARS[calendar]
        # cftime refuses months and years, since they differ in length. Products that count them mean whole ones.
        if match := re.match(r"\s*(month|year)s? since (\d+)(?:-(\d+))?", units):
            elapsed = np.floor(values * (12 if match[1] == "year" else 1) + 1e-3).astype(np.int64)
            year, month = np.divmod(12 * int(match[2]) + int(match[3] or 1) - 1 + elapsed, 12)
            return {"year": year, "month": month + 1}
        dates = cftime.num2date(values, units, calendar)
    except (ValueError, KeyError, OverflowError, TypeError) as error:
        raise DataError(
            f"`{name}`, in {units!r} on the calendar {calendar!r}, gives no dates ({error}).\nCorrect its attributes."
        ) from None
    return {part: np.array([getattr(date, part) for date in dates], np.int32) for part in ("year", "month", "day")}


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
    return np.asarray(piece.set_dims(list(block)).values)


def _batches_of(columns: dict[str, NDArray[Any]]) -> Iterator[pa.RecordBatch]:
    flat = [
        each.astype(each.dtype.newbyteorder("="), copy=False).ravel() for each in np.broadcast_arrays(*columns.values())
    ]
    batch = pa.record_batch(flat, list(columns))
    return (batch.slice(start, BATCH_ROWS) for start in range(0, batch.num_rows or 1, BATCH_ROWS))
