"""The files of a grid dataset, in the store and as published, and the limits on its size."""

from typing import Literal

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text

FORMAT_VERSION = 3

TimeStep = Literal["month", "day", "year", "1h", "2h", "3h", "4h", "6h", "8h", "12h"]

HOURS_IN_STEP: dict[TimeStep, int] = {"1h": 1, "2h": 2, "3h": 3, "4h": 4, "6h": 6, "8h": 8, "12h": 12}

COORDINATE_CHANNELS: dict[TimeStep, tuple[str, ...]] = {
    "year": ("year", "latitude", "longitude"),
    "month": ("year", "month", "latitude", "longitude"),
    "day": ("year", "month", "day", "latitude", "longitude"),
    **dict.fromkeys(HOURS_IN_STEP, ("year", "month", "day", "hour", "latitude", "longitude")),
}
COORDINATES = COORDINATE_CHANNELS["day"]
"""Names that no measured channel can have. `hour` is a coordinate only where the step is shorter than a day."""

Scaler = Literal["robust", "standard", "minmax"]
Transform = Literal["log10", "log1p", "anomaly"]
FillMethod = Literal["climatology", "nearest"]
CoordinateChannels = Literal["values", "indices", "none"]
Aggregation = Literal["mean", "sum", "min", "max", "first"]
RegridMethod = Literal["conservative", "bilinear", "nearest"]
TimeRole = Literal["static", "climatology", "yearly", "monthly", "daily"]

Quantity = Literal["plain", "class", "angle", "total", "running_total"]
"""What a variable's values are, which decides how they are aggregated and regridded."""

NORMALIZER_FILE = "normalizer.json"
NORMALIZER_MAPS_FILE = "normalizer.npz"
SCALERS_FILE = "normalizer.pkl"
CUBE_FILE = "cube.npy"
FILLED_FILE = "filled.npy"
COVERAGE_FILE = "coverage.bits"
AXES_FILE = "axes.npz"
KEPT_FILE = "kept.npz"
EMPTY_CHANNELS_FILE = "empty.json"
WEIGHTS_FILE = "weights.npz"
INDEX_FILE = "index.npy"
META_FILE = "meta.npz"

SUFFIXES = {
    CUBE_FILE: ".npy",
    META_FILE: "_meta.npz",
    SCALERS_FILE: "_normalizer.pkl",
    INDEX_FILE: "_index.npy",
    FILLED_FILE: "_filled.npy",
    KEPT_FILE: "_kept.npz",
}
"""By a file's name in the store, what follows the split's stem in its published name."""

# A daily quarter-degree globe for 40 years is 720 x 1,440 x 14,610, and 0.9 TB with 15 channels.
MAX_AXIS = 50_000
MAX_STEPS = 1_000_000
"""That is 114 years of hours."""
MAX_PARALLEL_CELLS = 2**31
"""The longitudes times the time steps of a cube."""
MAX_CUBE_BYTES = 10**13
MAX_MAP_CELLS = 300_000_000
"""A job holds a few whole maps. The globe at one arc minute has 233 million cells."""


def check_size(latitudes: int, longitudes: int, steps: int, channels: int) -> None:
    """Refuse a cube of these sizes if it is past a limit."""
    size = 4 * latitudes * longitudes * steps * channels
    if (
        max(latitudes, longitudes) > MAX_AXIS
        or steps > MAX_STEPS
        or longitudes * steps > MAX_PARALLEL_CELLS
        or size > MAX_CUBE_BYTES
    ):
        raise DataError(
            f"{latitudes:,} latitudes x {longitudes:,} longitudes x {steps:,} steps, {size_text(size)}, is past the "
            f"limits: {MAX_AXIS:,} along an axis, {MAX_STEPS:,} steps, {MAX_PARALLEL_CELLS:,} longitudes x steps, "
            f"and {size_text(MAX_CUBE_BYTES)}.\nCheck the coordinates, or divide the data into several datasets."
        )


def check_map_size(rows: int, columns: int) -> None:
    """Refuse a grid of which a job could not hold a map."""
    if rows * columns > MAX_MAP_CELLS:
        raise DataError(
            f"a map of {rows:,} x {columns:,} cells takes {size_text(4 * rows * columns)}, and a job holds several. "
            f"The limit is {MAX_MAP_CELLS:,} cells.\nCut out a region, or coarsen the grid."
        )


def stem_of(split: str, first: int | str, last: int | str, dataset: str) -> str:
    """Return what a split's published names begin with. `first` and `last` are its dates, as the config has them."""
    return f"preprocessed_{split}_{first}_{last}_{dataset}"
