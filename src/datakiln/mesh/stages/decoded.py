"""A decoded run in the store: `<stem>.bin` holds its arrays end to end, and `<stem>.json` says what and where.

A field is stored again only in the frames in which it changes, so a mesh that every file repeats is kept once.
"""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from datakiln.mesh.run_options import DecodeOptions


class ArrayPlace(NamedTuple):
    """Where a field's values lie in the `.bin` file, from one frame on until they change."""

    first_frame: int
    offset: int
    dtype: str
    shape: list[int]


@dataclass(frozen=True)
class FieldSummary:
    """One field of one run."""

    dtype: str
    shape: list[int]
    """The shape of its largest frame."""
    changes: bool
    """Whether any frame differs from the one before."""
    changes_rows: bool
    """Whether its frames differ in their number of rows."""
    typical_size: float | None
    """For floats, the median over the frames of the largest magnitude in each."""


@dataclass(frozen=True)
class RunSummary:
    """What comparing a run with the others needs. Its size does not grow with the number of frames."""

    name: str
    first_file: str
    """The file of its first frame, relative to the run's folder."""
    frames: int
    fields: dict[str, FieldSummary]
    plain_cell_type: str | None
    """The one type of all its cells, if every reader can tell that from their corners."""
    boundaries: list[str]
    """The entries of `node_types` that name a part of it."""
    time_step: float | None
    """Its usual step, in the solver's unit of time. None if it has no times, or only one."""
    digest: str
    """A hash of all its values, by which a run that lies in two splits is found."""
    problems: dict[str, str]
    """Warnings about the run by itself, by their kind."""


@dataclass(frozen=True)
class DecodedRun:
    """What a run's `<stem>.json` holds: its summary, each frame's time, and where each field lies in the `.bin`."""

    summary: RunSummary
    times: list[float] | None
    arrays: dict[str, list[ArrayPlace]]

    def write(self, path: Path) -> None:
        content = {"summary": asdict(self.summary), "times": self.times, "arrays": self.arrays}
        path.write_text(json.dumps(content), encoding="ascii")

    @classmethod
    def read(cls, path: Path) -> Self:
        content = json.loads(path.read_bytes())
        fields = {name: FieldSummary(**each) for name, each in content["summary"]["fields"].items()}
        arrays = {name: [ArrayPlace(*each) for each in stored] for name, stored in content["arrays"].items()}
        return cls(RunSummary(**content["summary"] | {"fields": fields}), content["times"], arrays)

    def by_frame(self, name: str) -> list[ArrayPlace]:
        """Return where a field lies in each frame."""
        stored = self.arrays[name]
        ends = [*(each.first_frame for each in stored[1:]), self.summary.frames]
        return [each for each, end in zip(stored, ends, strict=True) for _ in range(each.first_frame, end)]


def decoded_files(run_name: str, options: DecodeOptions) -> tuple[str, str]:
    """Return the names of a run's `.bin` and `.json` files, which differ for other options."""
    stem = xxhash.xxh3_64_hexdigest(json.dumps([run_name, asdict(options)]).encode())
    return f"{stem}.bin", f"{stem}.json"


def descriptions_in(folder: Path) -> list[Path]:
    """Return the `.json` file of each run in the folder of a stage that decoded some."""
    return sorted(folder.glob("[!.]*.json"))


def read_array(file: Any, stored: ArrayPlace) -> NDArray[Any]:
    """Read one frame of one field from an open `.bin` file."""
    file.seek(stored.offset)
    content = file.read(math.prod(stored.shape) * np.dtype(stored.dtype).itemsize)
    return np.frombuffer(content, stored.dtype).reshape(stored.shape)
