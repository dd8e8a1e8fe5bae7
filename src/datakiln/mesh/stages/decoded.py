"""A decoded run in the store: `<stem>.bin` holds its arrays end to end, and `<stem>.json` says what and where.

A field is stored again only in the frames in which it changes, so a mesh that every file repeats is kept once.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import xxhash

from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.stages.health import Vitals


class ArrayPlace(NamedTuple):
    """Where a field's values lie in the `.bin` file, from one frame on until they change."""

    first_frame: int
    offset: int
    dtype: str
    shape: list[int]


@dataclass(frozen=True)
class FieldSummary:
    """One field of one run."""

    dtypes: list[str]
    shape: list[int]
    """The shape of its largest frame."""
    changes: bool
    """Whether any frame differs from the one before."""
    changes_rows: bool
    """Whether its frames differ in their number of rows."""


@dataclass(frozen=True)
class RunSummary:
    """What comparing a run with the others needs. Its size does not grow with the number of frames."""

    name: str
    first_file: str
    """The file of its first frame, relative to the run's folder."""
    frames: int
    fields: dict[str, FieldSummary]
    field_data: list[str]
    """The names of the numbers in VTK's field data. Those that every frame has are among `fields` too."""
    constants: dict[str, list[float]]
    """The values of those that never change."""
    plain_cell_type: str | None
    """The one type of all its cells, if their number of corners tells it."""
    boundaries: list[str]
    """The entries of `node_types` that name a part of it."""
    vitals: Vitals


@dataclass(frozen=True)
class DecodedRun:
    """What a run's `<stem>.json` holds: its summary, each frame's time, and where each field lies in the `.bin`."""

    summary: RunSummary
    times: list[float] | None
    grid_shape: Sequence[int] | None
    arrays: dict[str, list[ArrayPlace]]

    def write(self, path: Path) -> None:
        """Write the description as JSON."""
        path.write_text(json.dumps(vars(self) | {"summary": asdict(self.summary)}), encoding="ascii")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read what `write` wrote."""
        content = json.loads(path.read_bytes())
        summary = content["summary"]
        summary["fields"] = {name: FieldSummary(**field) for name, field in summary["fields"].items()}
        summary["vitals"] = Vitals(**summary["vitals"])
        arrays = {name: [ArrayPlace(*place) for place in places] for name, places in content["arrays"].items()}
        return cls(RunSummary(**summary), content["times"], content["grid_shape"], arrays)

    def by_frame(self, name: str) -> list[ArrayPlace]:
        """Return where a field lies in each frame."""
        places = self.arrays[name]
        ends = [*(place.first_frame for place in places[1:]), self.summary.frames]
        return [place for place, end in zip(places, ends, strict=True) for _ in range(place.first_frame, end)]


def decoded_files(run_name: str, options: DecodeOptions) -> tuple[str, str]:
    """Return the names of a run's `.bin` and `.json` files, which differ for other options."""
    stem = xxhash.xxh3_64_hexdigest(json.dumps([run_name, asdict(options)]).encode())
    return f"{stem}.bin", f"{stem}.json"


def descriptions_in(folder: Path) -> list[Path]:
    """Return the `.json` file of each run in the folder of a stage that decoded some."""
    return sorted(folder.glob("[!.]*.json"))
