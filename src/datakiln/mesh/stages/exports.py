"""Writes a split again in the layouts that other projects' loaders read, for the setting `exports`."""

import json
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datakiln.core.disk import require_space
from datakiln.core.progress import Progress
from datakiln.mesh.read.split_file import SplitFile


def export_memmap(split: Path, out: Path) -> None:
    """Write a split for echowve/meshGraphNets_pytorch: velocities to `<out>.dat`, and the meshes to `<out>.npz`."""
    file = SplitFile(split)
    meshes = {name: [each[name][0] for each in file] for name in ("mesh_pos", "node_type", "cells")}
    indices, cindices = (np.cumsum([0, *map(len, meshes[name])]) for name in ("mesh_pos", "cells"))
    shape = (int(indices[-1]), file.frames(0), 2)
    require_space(out.parent, 4 * int(np.prod(shape)))
    progress = Progress("exporting", len(file), "trajectories")
    with out.with_suffix(".dat").open("wb") as velocities:
        for trajectory in file:
            velocities.write(np.ascontiguousarray(trajectory["velocity"][...].transpose(1, 0, 2), np.float32).data)
            progress.advance(1)
    np.savez(
        out.with_suffix(".npz"),
        pos=np.concatenate(meshes["mesh_pos"]),
        node_type=np.concatenate(meshes["node_type"]),
        cells=np.concatenate(meshes["cells"]),
        indices=indices,
        cindices=cindices,
        all_velocity_shape=shape,
    )


def export_gns(split: Path, out: Path) -> None:
    """Write a split for geoelements/gns: one pair of positions and particle types for each trajectory."""
    file = SplitFile(split)
    require_space(out.parent, sum(each["position"].nbytes for each in file))
    progress = Progress("exporting", len(file), "trajectories")
    with zipfile.ZipFile(out, "w") as archive:
        for index, trajectory in enumerate(file):
            pair = np.empty(2, object)
            pair[0], pair[1] = trajectory["position"][...], trajectory["particle_type"][0]
            with archive.open(f"simulation_trajectory_{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, np.lib.format.header_data_from_array_1_0(pair))
                member.write(_pickle_for_any_numpy(pair))
            progress.advance(1)


def export_gns_metadata(splits: Sequence[Path], out: Path) -> None:
    """Write the source's metadata with `sequence_length` as the number of frames stored, which gns rolls out.

    If trajectories differ in length it is null, and gns then takes each one's own.
    """
    files = [SplitFile(split) for split in splits]
    lengths = {file.frames(index) for file in files for index in range(len(file))}
    metadata = files[0].metadata | {"sequence_length": lengths.pop() if len(lengths) == 1 else None}
    out.write_text(json.dumps(metadata, indent=2) + "\n", encoding="ascii")


def _pickle_for_any_numpy(array: Any) -> bytes:
    """Pickle an array so that NumPy 1.23, which gns pins and which has no `numpy._core`, opens it too."""
    # Protocol 3 spells the module's name once, at the start, and has no frame whose length would have to change.
    content, start = pickle.dumps(array, 3), b"\x80\x03cnumpy._core."
    return b"\x80\x03cnumpy.core." + content[len(start) :] if content.startswith(start) else content
