"""Packing and reading small files, beside loose files, zipfile, tar and LMDB."""

import os
import random
import sys
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import lmdb

from benchmarks.measure import (
    Run,
    heading,
    is_quick,
    medians,
    memory_rows,
    ratio_row,
    row,
    run,
    run_stages,
    scratch,
    timed,
)
from benchmarks.synthetic import write_files
from datakiln.archive import PackedFolder, pack_folder
from datakiln.core.wording import size_text

ROUNDS = 7
COLD_READS, BATCH = 1024, 64


def reading(read: Callable[[object], object], keys: Sequence[object]) -> Run:
    def work() -> None:
        for key in keys:
            read(key)

    return timed(work)


def cold(archive: Path, work: Callable[[], Run]) -> Run:
    with archive.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return work()


def loose(folder: str, name: str) -> bytes:
    with open(f"{folder}/{name}", "rb") as file:
        return file.read()


def packing(root: Path, label: str) -> None:
    def afresh(out: Path, work: Callable[[], Run]) -> Run:
        out.unlink(missing_ok=True)
        os.sync()
        return work()

    tar = partial(run, ["sh", "-c", "tar -cf a.tar files && sync a.tar"], root)
    ours = partial(timed, partial(pack_folder, root / "files", root / "a.ffr"))
    runs = medians({"ours": partial(afresh, root / "a.ffr", ours), "tar": partial(afresh, root / "a.tar", tar)}, ROUNDS)
    ratio_row(f"{label}: `pack_folder`", runs["ours"], runs["tar"], "GNU tar and `sync`", at_least=1)


def compare(root: Path, count: int, size: int, loose_goal: float | None) -> dict[str, Run]:
    names, label = write_files(root / "files", count, size), f"{count:,} x {size // 1000} kB"
    packing(root, label)
    database = lmdb.open(str(root / "lmdb"), map_size=3 * count * size + (1 << 24))
    with zipfile.ZipFile(root / "a.zip", "w") as zipped, database.begin(write=True) as transaction:
        for name in names:
            zipped.write(root / "files" / name, name)
            transaction.put(name.encode(), (root / "files" / name).read_bytes())
    random.Random(0).shuffle(names)
    with (
        PackedFolder(root / "a.ffr") as folder,
        zipfile.ZipFile(root / "a.zip") as zipped,
        database.begin() as transaction,
    ):
        readers = {
            "ours": folder.read_one,
            "loose files": partial(loose, str(root / "files")),
            "zipfile": zipped.read,
            "LMDB": lambda name: transaction.get(name.encode()),
        }
        assert len({bytes(read(names[0])) for read in readers.values()}) == 1
        for read in readers.values():
            reading(read, names)
        warm = medians({name: partial(reading, read, names) for name, read in readers.items()}, ROUNDS)
        some = names[:COLD_READS]
        batches = [some[start : start + BATCH] for start in range(0, len(some), BATCH)]
        works = {"batch": partial(reading, folder.read, batches), "single": partial(reading, folder.read_one, some)}
        colds = medians({name: partial(cold, root / "a.ffr", work) for name, work in works.items()}, ROUNDS)
    for other, goal in (("loose files", loose_goal), ("zipfile", 2.5), ("LMDB", None)):
        ratio_row(f"{label}: each by name, cached", warm["ours"], warm[other], other, at_least=goal)
    ratio_row(
        f"{label}: {len(some):,} in batches of {BATCH}, cold", colds["batch"], colds["single"], "one by one", at_least=2
    )
    return run_stages(root, {"kind": "archive", "source": root / "files"}, report=True)


def main(shrink: int) -> None:
    heading("Archive, with checksums on; loose files and LMDB have none")
    stages, members = {}, 1_000_000 // shrink
    for count, size, loose_goal in ((20_000 // shrink, 4096, 2), (3000 // shrink, 110_000, None)):
        with scratch() as name:
            stages[f"{count:,} files"] = compare(Path(name), count, size, loose_goal)
    with scratch() as name:
        write_files(Path(name, "files"), members, 0)
        stages[f"{members:,} files"] = run_stages(
            Path(name), {"kind": "archive", "source": Path(name, "files")}, report=True
        )
        [archive] = Path(name).rglob("*.ffr")
        program = "import sys; from datakiln.archive import PackedFolder; PackedFolder(sys.argv[1])"
        opening = run([sys.executable, "-c", program, archive])
    row(
        f"Starting Python and opening {members:,} members",
        str(opening),
        f"under {size_text(250e6)}",
        opening.peak_mb < 250,
    )
    memory_rows(stages)


if __name__ == "__main__":
    main(10 if is_quick(__doc__) else 1)
