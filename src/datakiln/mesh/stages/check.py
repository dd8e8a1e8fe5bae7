"""Checks the trajectories that were converted from TFRecords against each other, across the splits."""

import json
from collections.abc import Mapping
from pathlib import Path

from datakiln.core.findings import Findings
from datakiln.mesh.format import METADATA_FILE
from datakiln.mesh.stages.health import Vitals, check_health
from datakiln.mesh.tfrecords.convert_options import VITALS_FILE, TrajectoryCheckOptions


def check_records(folders: Mapping[str, Path], options: TrajectoryCheckOptions, out: Path) -> None:
    """Refuse trajectories that would spoil training, or write `meta.json` into `out`.

    `folders` are those of the stages that converted the splits, by label.
    """
    notes = {split: json.loads((folders[label] / VITALS_FILE).read_bytes()) for split, label in options.splits}
    findings = Findings(options.allow)
    check_health({split: [Vitals(**vitals) for vitals in note["vitals"]] for split, note in notes.items()}, findings)
    cell_types = {name: place for note in notes.values() for name, place in note["cell_types"].items()}
    if len(cell_types) > 1:
        seen = " and ".join(f"a {name} in {place}" for name, place in cell_types.items())
        findings.add(f"by its corners, a cell is {seen}.\nSet `cell_type` to the one that all are.")
    findings.refuse()
    (out / METADATA_FILE).write_text(options.metadata + "\n", encoding="ascii")
