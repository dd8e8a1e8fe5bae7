"""`stats.json`: the mean, standard deviation, extremes and count of each numeric feature's finite values."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.moments import ComponentMoments
from datakiln.records.format import BYTES
from datakiln.records.read.stored_split import StoredSplit

BLOCK_VALUES = 1 << 17


def write_statistics(split: Path, out: Path) -> None:
    """Measure a split's HDF5 file, and write the result as JSON to `out`."""
    file = StoredSplit(split)
    found = {
        feature.name: _measured(file.hdf5[feature.stored_as]) for feature in file.features if feature.dtype != BYTES
    }
    out.write_text(json.dumps({"records": len(file), "features": found}, indent=2) + "\n", "ascii")


def _measured(values: Any) -> dict[str, Any]:
    moments, least, greatest = ComponentMoments.of(np.empty((1, 0))), math.inf, -math.inf
    rows = max(1, BLOCK_VALUES // math.prod(values.shape[1:]))
    for start in range(0, len(values), rows):
        block = values[start : start + rows].ravel()
        block = block[np.isfinite(block)] if block.dtype.kind == "f" else block
        if block.size:
            moments = ComponentMoments.pooled([moments, ComponentMoments.of(block[None].astype(np.float64))])
            least, greatest = min(least, block.min().item()), max(greatest, block.max().item())
    found = {name: value for name, [value] in moments.to_json().items()}
    return found | ({"min": least + 0, "max": greatest + 0} if found["count"] else {"min": None, "max": None})
