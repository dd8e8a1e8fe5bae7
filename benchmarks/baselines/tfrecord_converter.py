"""The same with the `tfrecord` package, which checks no checksum; static fields are not tiled. Usage: SOURCE OUT"""

import json
import sys
from pathlib import Path

import h5py
import numpy as np

sys.modules["torch"] = None  # type: ignore[assignment]  # The package imports it if it can, and does not need it here.
from tfrecord.reader import tfrecord_loader  # noqa: E402

source, out = map(Path, sys.argv[1:])
features = json.loads((source / "meta.json").read_text())["features"]
with h5py.File(out, "w") as file:
    for number, record in enumerate(tfrecord_loader(str(source / "train.tfrecord"), None)):
        group = file.create_group(str(number))
        for name, spec in features.items():
            group[name] = np.frombuffer(record[name], spec["dtype"]).reshape(spec["shape"])
