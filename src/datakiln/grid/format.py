"""The files of a grid dataset, in the store and as published, and the limits on its size."""

from typing import Literal

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text

FORMAT_VERSION = 2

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
Aggregation = Literal["mean", "sum", "min", "max", "first"]
RegridMethod = Literal["conservative", "bilinear", "nearest"]
TimeRole = Literal["static", "climatology", "yearly", "monthly", "daily"]

Quantity = Literal["plain", "class", "angle", "total", "running_total"]
"""What a variable's values are, which decides how they are aggregated and regridded."""

CELLS_FIRST = ("latitude", "longitude", "time", "channel")
TIME_FIRST = ("time", "latitude", "longitude", "channel")
"""The order of a cube's dimensions with `patch: whole`, which keeps each map in one piece on the disk."""

GRID_FILE = "grid.json"
NORMALIZER_FILE = "normalizer.json"
NORMALIZER_MAPS_FILE = "normalizer.npz"
SCALERS_FILE = "normalizer.pkl"
CUBE_FILE = "cube.npy"
COVERAGE_FILE = "coverage.bits"
SPAN_FILE = "span.npz"
INDEX_FILE = "index.npy"
META_FILE = "meta.npz"

SUFFIXES = {CUBE_FILE: ".npy", META_FILE: "_meta.npz", SCALERS_FILE: "_normalizer.pkl", INDEX_FILE: "_index.npy"}
"""By a file's name in the store, what follows the split's stem in its published name."""

# A daily quarter-degree globe for 40 years is 720 x 1,440 x 14,610, and 0.9 TB with 15 channels.
MAX_AXIS = 50_000
MAX_STEPS = 1_000_000
"""That is 114 years of hours."""
MAX_PARALLEL_CELLS = 2**31
"""The longitudes times the time steps of a cube."""
MAX_CUBE_BYTES = 10**13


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


def stem_of(split: str, first: int | str, last: int | str, dataset: str) -> str:
    """Return what a split's published names begin with. `first` and `last` are its dates, as the config has them."""
    return f"preprocessed_{split}_{first}_{last}_{dataset}"
