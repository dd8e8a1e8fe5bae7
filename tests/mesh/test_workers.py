"""Readers in a DataLoader's workers, and on file systems that are not like ours."""

import os
import pickle
import resource
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from datakiln.mesh import FrameDataset, Trajectories, collate
from tests.mesh.solvers import build, velocity, write_fenics_xdmf, write_npz, write_vtkhdf
from tests.mesh.subclasses import Doubled, SameSample
from tests.project import EXAMPLE


def publish(project, run):
    return build(project, write_npz(project.folder / "run.npz", velocity(run)))


def passes(dataset, epochs, **options):
    """Return the velocities of each pass of one loader, as (epochs, samples, nodes, components)."""
    from torch.utils.data import DataLoader

    loader, found = DataLoader(dataset, collate_fn=collate, **options), []
    for epoch in epochs:
        dataset.set_epoch(epoch)
        found.append([batch["U"] for batch in loader])
    return np.array(found)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_noise_differs_between_workers_and_epochs_and_repeats_with_a_seed(project, start):
    folder = publish(project, 0)
    workers = {"num_workers": 2, "multiprocessing_context": start, "persistent_workers": start == "spawn"}
    drawn = passes(SameSample(folder, "train", noise={"U": 1}), [0, 0], **workers)
    assert len({each.tobytes() for each in drawn.reshape(4, -1)}) == 4

    seeded = passes(
        FrameDataset(folder, "train", noise={"U": 1}, seed=5), [0, 1, 0], **workers | {"persistent_workers": True}
    )
    np.testing.assert_array_equal(seeded, passes(FrameDataset(folder, "train", noise={"U": 1}, seed=5), [0, 1, 0]))
    other_seed = passes(FrameDataset(folder, "train", noise={"U": 1}, seed=6), [0])
    noises = (np.concatenate([seeded, other_seed]) - velocity()[:2]).round(3).reshape(8, -1)
    assert len({each.tobytes() for each in noises}) == 6
    np.testing.assert_array_equal(seeded[0], seeded[2])


def test_a_worker_reads_the_version_that_was_opened_or_says_that_it_is_gone(project):
    folder = publish(project, 1)
    frames, runs = pickle.dumps(FrameDataset(folder, "train")), pickle.dumps(Trajectories(folder, "train"))
    assert FrameDataset(publish(project, 2), "train")[0]["U"][0, 0] == 200
    assert pickle.loads(frames)[0]["U"][0, 0] == pickle.loads(runs)[0]["U"][0, 0, 0] == 100
    shutil.rmtree(project.results / ".store")
    for pickled in (frames, runs):
        with pytest.raises(ValueError, match=r"train\.h5 was changed or removed after this reader was opened"):
            pickle.loads(pickled)


def test_a_subclass_keeps_its_attributes_and_its_getitem_in_a_loader(project):
    dataset = Doubled(publish(project, 1), "train", factor=2)
    np.testing.assert_allclose(
        passes(pickle.loads(pickle.dumps(dataset)), [0], batch_size=2)[0, 0], 2 * velocity(1)[:2].reshape(-1, 3)
    )


def test_stock_h5py_opens_a_file_that_a_reader_has_open(project):
    runs = Trajectories(folder := publish(project, 1), "train")
    with h5py.File(folder / "train.h5") as file:
        assert file["0/U"][0, 0, 0] == runs[0]["U"][0, 0, 0] == 100


BUILD_AND_READ = """
import sys
from pathlib import Path
from datakiln.mesh import *
from tests.project import Project

if sys.argv[1] == "build":
    Project(Path(sys.argv[2])).build()
else:
    folder = Path(sys.argv[2], "results/runs")
    write_xdmf(Path(sys.argv[2], "out.xdmf"), Trajectories(folder, "train")[0])
    print(FrameDataset(folder, "train")[-1]["next_U"][0, 0])
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("errno", [37, 524])
def test_building_and_reading_work_where_flock_fails(project, tmp_path, errno):
    source = f"#include <errno.h>\nint flock(int file, int operation) {{ errno = {errno}; return -1; }}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "flock.so"], input=source, text=True, check=True
    )
    runs = [write_fenics_xdmf(project.folder / "a", velocity()), write_vtkhdf(project.folder / "b", velocity(1))]
    project.configure(
        runs={"kind": "mesh", "source": runs}, flow={"kind": "mesh", "source": EXAMPLE / "flow", "limit": 1}
    )
    project.env = {name: value for name, value in os.environ.items() if name != "HDF5_USE_FILE_LOCKING"}
    project.env |= {"LD_PRELOAD": str(tmp_path / "flock.so"), "PYTHONPATH": str(EXAMPLE.parents[1])}
    project.run([sys.executable, "-c", BUILD_AND_READ, "build", project.folder])
    stock = project.run([sys.executable, "-c", "import h5py; h5py.File('results/runs/train.h5')"], check=False)
    assert f"errno = {errno}" in stock.stdout
    assert project.run([sys.executable, "-c", BUILD_AND_READ, "read", project.folder]).stdout == "20.0\n"


def test_a_limit_on_the_size_of_files_is_named_without_hdf5s_text(project):
    project.configure(flow={"kind": "mesh", "source": EXAMPLE / "flow", "splits": "train"})
    done = subprocess.run(
        project.snakemake_command(),
        cwd=project.folder,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode
    assert "File too large" in done.stdout
    assert [word for word in ("errno =", "Traceback", "Segmentation") if word in done.stdout] == []
