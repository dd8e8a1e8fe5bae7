"""Reads from each dataset in the output folder that is given, as training would. lowest.sh runs it."""

import json
import sys
from pathlib import Path

import fsspec
import numpy as np

from datakiln.archive import PackedFolder
from datakiln.grid import PatchDataset
from datakiln.mesh import FrameDataset

for manifest in sorted(Path(sys.argv[1]).glob("*/manifest.json")):
    folder, kind = manifest.parent, json.loads(manifest.read_text())["kind"]
    if kind == "archive":
        name = PackedFolder(folder).list(list_dir=False, recursive=True)[0]
        with fsspec.open(f"ffrecord://{name}::{folder}") as file:
            assert file.read() == PackedFolder(folder).read_one(name).tobytes()
    elif kind == "grid":
        assert np.isfinite(PatchDataset(folder, "train")[0][0]).any()
    else:
        assert all(np.isfinite(field).all() for field in FrameDataset(folder, "train")[0].values())
    print(f"{folder}: read")
