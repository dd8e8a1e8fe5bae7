"""Packing straight from a zip or a tar, beside unpacking it first; and reading through fsspec, beside `read_one`."""

import os
import random
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fsspec

from benchmarks.archive import reading
from benchmarks.measure import Run, heading, is_quick, medians, ratio_row, run, run_stage, scratch
from benchmarks.synthetic import write_files
from datakiln.archive import PackedFolder

# For each download: the command that makes it in the folder of files, and the one that unpacks it.
DOWNLOADS = {
    "a.zip": ("zip -qr ../a.zip .", "unzip -q a.zip -d unpacked"),
    "a.tar.gz": ("tar -c . | gzip -1 > ../a.tar.gz", "mkdir unpacked && tar -xf a.tar.gz -C unpacked"),
}


def pack(root: Path, source: str) -> Run:
    """The whole job that the workflow starts, with its checksums and its sync."""
    shutil.rmtree(root / "results", ignore_errors=True)
    return run_stage(root, {"kind": "archive", "source": root / source}, "pack")


def unpack_and_pack(root: Path, command: str) -> Run:
    shutil.rmtree(root / "unpacked", ignore_errors=True)
    os.sync()
    unpacking, packing = run(["sh", "-c", command], root), pack(root, "unpacked")
    return Run(unpacking.seconds + packing.seconds, packing.peak_mb)


def packed_archive(root: Path) -> Path:
    [archive] = (root / "results").rglob("*.ffr")
    return archive


def compare_packing(root: Path, label: str) -> None:
    for name, (make, unpack) in DOWNLOADS.items():
        subprocess.run(make, shell=True, cwd=root / "files", check=True)
        runs = medians({"first": partial(unpack_and_pack, root, unpack), "ours": partial(pack, root, name)})
        ours = packed_archive(root).read_bytes()
        pack(root, "unpacked")
        assert ours == packed_archive(root).read_bytes()
        measure = f"{label}: from a {name.removeprefix('a.')}, in {runs['ours'].peak_mb:.0f} MB"
        ratio_row(measure, runs["ours"], runs["first"], "unpacking and then packing", at_least=1)


def compare_reading(archive: Path, names: list[str], label: str) -> None:
    system = fsspec.filesystem("ffrecord", fo=archive)

    def open_and_read(name: str) -> bytes:
        with system.open(name) as file:
            return file.read()

    def open_by_url(name: str) -> bytes:
        with fsspec.open(f"ffrecord://{name}::{archive}") as file:
            return file.read()

    with PackedFolder(archive) as folder:
        readers: dict[str, Callable] = {"read_one": folder.read_one, "`cat`": system.cat, "`open`": open_and_read}
        assert len({bytes(read(names[0])) for read in (*readers.values(), open_by_url)}) == 1
        runs = medians({name: partial(reading, read, names) for name, read in readers.items()}, rounds=7)
    for name in ("`cat`", "`open`"):
        ratio_row(f"{label}: each by fsspec's {name}", runs[name], runs["read_one"], "`read_one`", at_most=2)
    ratio_row(f"{label}: each by `fsspec.open` of a URL", reading(open_by_url, names), runs["read_one"], "`read_one`")


def main(shrink: int) -> None:
    heading("Archive, from downloads and through fsspec")
    for count, size in ((20_000 // shrink, 4096), (1000 // shrink, 110_000)):
        with scratch() as name:
            root, label = Path(name), f"{count:,} x {size // 1000} kB"
            names = write_files(root / "files", count, size)
            for file in (root / "files" / each for each in names):
                # A file that does not shrink would be stored, not deflated. Real JPEGs shrink a little.
                file.write_bytes(file.read_bytes()[size // 10 :].ljust(size, b"\0"))
            compare_packing(root, label)
            random.Random(0).shuffle(names)
            compare_reading(packed_archive(root), names, label)


if __name__ == "__main__":
    main(10 if is_quick(__doc__) else 1)
