"""A working folder with one small dataset of each kind, for tests of reruns."""

import copy
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import feather

from tests.project import EXAMPLE, REPOSITORY, Project

DATASETS = {
    "flow": {"kind": "mesh", "source": "data/flow"},
    "sea": {
        "kind": "grid",
        "source": "data/sea.feather",
        "target": "pco2",
        "splits": {"train": [2000, 2002], "valid": [2003, 2003], "test": [2005, 2005]},
        "window": 3,
        "patch": 2,
    },
    "files": {"kind": "archive", "source": "data/files"},
}
RECORDS = {"rows": {"kind": "records", "source": "data/rows/train.tfrecord"}}
"""Most tests of reruns do without a fourth dataset. tests/records/other_values.py writes its source."""
CUBES = {f"sea/cube-{split}" for split in ("train", "valid", "test")}
INDEXES = {f"sea/index-{split}" for split in ("train", "valid", "test")}


def sea_table(seed=0):
    """Synthetic: 6 x 8 cells, monthly from 2000 to 2005, with a third of the labels missing."""
    axes = np.meshgrid(np.arange(2000, 2006), np.arange(1, 13), np.arange(6) + 0.5, np.arange(8) + 10.5, indexing="ij")
    columns = {name: axis.ravel() for name, axis in zip(("year", "month", "latitude", "longitude"), axes, strict=True)}
    random = np.random.default_rng(seed)
    rows = axes[0].size
    pco2 = np.where(random.random(rows) < 1 / 3, np.nan, random.normal(380, 30, rows))
    return pa.table({**columns, "sst": random.normal(15, 5, rows), "sss": random.normal(35, 1, rows), "pco2": pco2})


class Lab(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.data = folder / "data"
        self.datasets = copy.deepcopy(DATASETS)
        self.report = False

    def stock(self):
        shutil.copytree(EXAMPLE / "flow", self.data / "flow")
        self.write_sea(seed=0)
        for name in ("a.txt", "b.json", "deep/er/c.txt"):
            (self.data / "files" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.data / "files" / name).write_text(name)
        self.save()
        return self

    def write_sea(self, seed):
        feather.write_feather(sea_table(seed), self.data / "sea.feather", compression="uncompressed")

    def save(self):
        self.configure(report=self.report, **self.datasets)

    def change(self, name, **settings):
        self.datasets[name].update(settings)
        self.save()

    def keep_only(self, *names):
        self.datasets = {name: self.datasets[name] for name in names}
        self.save()

    def records(self):
        """When each finished stage finished, by its record."""
        records = self.results.glob(".store/*/*/.record.json")
        return {record: record.stat().st_mtime_ns for record in records if record.parent.suffix != ".partial"}

    def rerun(self, *arguments):
        """Run the real workflow, and return the stages that it computed, as `<dataset>/<label>`."""
        before = self.records()
        self.output = self.snakemake(*arguments).stdout
        return self.built_since(before)

    def built_since(self, before):
        new = [record.parent for record, when in self.records().items() if before.get(record) != when]
        new = [entry for entry in new if not json.loads((entry / ".record.json").read_text()).get("linked")]
        return {f"{entry.parent.name}/{entry.name.partition('_')[2].rpartition('-')[0]}" for entry in new}

    def assert_idle(self):
        assert self.rerun() == set()
        assert "Nothing to be done" in self.output

    def published(self):
        """The bytes of every file in the configured datasets' folders."""
        files = (file for name in self.datasets for file in (self.results / name).rglob("*"))
        return {str(file.relative_to(self.results)): file.read_bytes() for file in files if file.is_file()}

    def from_nothing(self):
        """What a first build of the same config and sources publishes."""
        with tempfile.TemporaryDirectory() as folder:
            fresh = Lab(Path(folder))
            fresh.data.symlink_to(self.data)
            fresh.datasets, fresh.report = self.datasets, self.report
            fresh.save()
            fresh.build()
            return fresh.published()

    def assert_fresh(self):
        published, expected = self.published(), self.from_nothing()
        assert published.keys() == expected.keys()
        assert [name for name in expected if published[name] != expected[name]] == []

    def inject(self, fault, file=""):
        """From now on, upset the jobs as faults/sitecustomize.py describes."""
        faults = str(REPOSITORY / "tests" / "faults")
        self.env = {**os.environ, "PYTHONPATH": faults, "FAULT": fault, "FAULT_FILE": str(file)}

    def start(self, *arguments):
        """Start the real workflow, in a session of its own, and return the process. Its output goes to run.log."""
        with (self.folder / "run.log").open("w") as log:
            command = self.snakemake_command(*arguments)
            return subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and hands that down.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def install_copy(self, place):
        """From now on, run a copy of the code. Returns its package."""
        for part in ("src", "workflow", "envs"):
            shutil.copytree(REPOSITORY / part, place / part, copy_function=shutil.copy)
        self.snakefile = Path(shutil.copy(REPOSITORY / "Snakefile", place))
        self.env = {**os.environ, "PYTHONPATH": str(place / "src")}
        return place / "src" / "datakiln"


def backdate(path):
    """As `rsync -a` or `cp -p` of an old file does."""
    os.utime(path, (1e9, 1e9))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


def writable(path):
    """Published files are read-only, so whoever damages one must first do this."""
    path.chmod(0o644)
    return path


def revise(path, old, new):
    """Replace bytes as `cp -p` of a revised download does: the file keeps its size and its time."""
    status, content = path.stat(), path.read_bytes()
    assert old in content
    path.write_bytes(content.replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size


def flip_a_bit(path):
    """Silently, as a failing disk does: the file keeps its size and its time."""
    status = path.stat()
    with writable(path).open("r+b") as file:
        file.seek(status.st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
