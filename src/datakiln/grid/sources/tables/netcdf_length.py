"""Whether a NetCDF file of a classic format is all there."""

import math
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from datakiln.core.errors import DataError


def check_length(path: Path) -> None:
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
