"""GeoTIFF as stored arrays: one for each band, with axes and a grid mapping as a NetCDF file would have them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.grid.formats.stored import ArrayCollection, NamedArray, decoding

_ERRORS = (rasterio.errors.RasterioError, OSError)


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayCollection]:
    """Open a file for reading. A band is named by its description, or else `band_1` and so on."""
    with decoding("GeoTIFF", *_ERRORS), path.open("rb"):
        raster = rasterio.open(path.absolute(), driver="GTiff")
    with raster:
        if not raster.crs or raster.transform.b or raster.transform.d or raster.transform.is_identity:
            raise DataError(
                "its rows do not run along the axes of a known projection.\nWarp it, as with `gdalwarp IN OUT`."
            )
        y, x = (
            raster.transform.f + raster.transform.e * (np.arange(raster.height) + 0.5),
            raster.transform.c + raster.transform.a * (np.arange(raster.width) + 0.5),
        )
        roles = (
            ("latitude", "longitude")
            if raster.crs.is_geographic
            else ("projection_y_coordinate", "projection_x_coordinate")
        )
        arrays = [_held("y", ("y",), y, standard_name=roles[0]), _held("x", ("x",), x, standard_name=roles[1])]
        arrays.append(_held("crs", (), np.array(0), crs_wkt=raster.crs.to_wkt()))
        is_named = len({"y", "x", "crs", *filter(None, raster.descriptions)}) == 3 + raster.count
        arrays += [
            _band(raster, band, raster.descriptions[band - 1] if is_named else f"band_{band}")
            for band in raster.indexes
        ]
        yield ArrayCollection({array.name: array for array in arrays})


def _held(name: str, dimensions: tuple[str, ...], values: NDArray[Any], **attributes: str) -> NamedArray:
    return NamedArray(
        name, "/", dimensions, values.shape, values.dtype, attributes, lambda slices: np.asarray(values[slices])
    )


def _band(raster: Any, band: int, name: str) -> NamedArray:
    has_mask = rasterio.enums.MaskFlags.per_dataset in raster.mask_flag_enums[band - 1]
    dtype = np.result_type(raster.dtypes[band - 1], np.float32) if has_mask else np.dtype(raster.dtypes[band - 1])
    attributes = {"grid_mapping": "crs", "units": raster.units[band - 1] or ""}
    if (raster.scales[band - 1], raster.offsets[band - 1]) != (1, 0):
        attributes |= {"scale_factor": raster.scales[band - 1], "add_offset": raster.offsets[band - 1]}
    if raster.nodatavals[band - 1] is not None:
        attributes["_FillValue"] = raster.nodatavals[band - 1]
    if raster.colorinterp[band - 1] == rasterio.enums.ColorInterp.palette:
        attributes |= {
            "flag_values": np.array(list(raster.colormap(band))),
            "flag_meanings": "the colours of the palette",
        }

    def read(slices: tuple[slice, ...]) -> NDArray[Any]:
        window = rasterio.windows.Window.from_slices(*slices, height=raster.height, width=raster.width)
        with decoding("GeoTIFF", *_ERRORS):
            values = raster.read(band, window=window, masked=has_mask, out_dtype=dtype)
        return np.asarray(values.filled(np.nan) if has_mask else values)

    return NamedArray(name, "/", ("y", "x"), raster.shape, dtype, attributes, read)
