"""The three files of the cube stage.

cube.npy        the normalized values
coverage.bits   one bit for each cell and step, so that an index need not read the cube: a layer for each target
                says where it has a label, and a last layer says where anything was observed
span.npz        the cube's axes and channels, which the index completes as the split's meta
"""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.grid.format import CELLS_FIRST, SPAN_FILE
from datakiln.grid.normalizer import Fit
from datakiln.grid.stages.span import Span
from datakiln.grid.timeline import Timeline


def cube_header(shape: Sequence[int]) -> bytes:
    """Return what precedes the values in the `.npy` file of a float32 array."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": tuple(shape)})
    return header.getvalue()


def coverage_shape(latitudes: int, longitudes: int, steps: int, targets: int) -> tuple[int, int, int, int]:
    """Return the shape of `coverage.bits` as bytes: (latitude, layer, time, 8 longitudes)."""
    return latitudes, targets + 1, steps, math.ceil(longitudes / 8)


def write_span(
    out: Path,
    fit: Fit,
    timeline: Timeline,
    span: Span,
    *,
    axes: Sequence[NDArray[np.float64]],
    units: Mapping[str, str],
    gaps: NDArray[np.bool_],
    land: NDArray[np.bool_],
    dimensions: Sequence[str] = CELLS_FIRST,
    holdout: NDArray[np.bool_] | None = None,
) -> None:
    """Describe a cube. `gaps` says which steps no window may touch; `land` and `holdout` are (latitude, longitude)."""
    sizes = dict(zip(CELLS_FIRST, (*map(len, axes), len(span.steps), len(fit.channels)), strict=True))
    optional: dict[str, Any] = {} if holdout is None else {"holdout": holdout}
    np.savez(
        out / SPAN_FILE,
        shape=[sizes[name] for name in dimensions],
        dimensions=dimensions,
        channels=fit.channels,
        units=[units.get(name, "") for name in fit.channels],
        target_count=fit.target_count,
        latitude=axes[0],
        longitude=axes[1],
        times=timeline.texts(span.steps),
        time_step=timeline.step,
        calendar=timeline.calendar,
        first_label=span.first_label,
        absent=gaps,
        land=land,
        **optional,
    )
