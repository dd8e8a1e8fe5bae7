"""Describing and verifying archives, and folders to pack."""

import posixpath
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from datakiln.archive.format import SUFFIX, TREE_MAGIC
from datakiln.archive.read.archive import Archive
from datakiln.archive.read.records import RecordFile
from datakiln.archive.sources.walk import Folder
from datakiln.core.description import Suggestion, Table
from datakiln.core.manifest import read_manifest
from datakiln.core.wording import counted, size_text

MOST_ROWS = 15
FOLDER_LEVELS = 2


def suggest(source: Path) -> list[Suggestion] | None:
    return [Suggestion("exclude", [], "patterns as in .gitignore, such as '*.tmp'")] if source.is_dir() else None


def describe(path: Path) -> list[Table] | None:
    if path.is_dir():
        return member_tables((name, size) for name, size, _ in Folder(path, ".").states() if name[-1] != "/")
    if path.suffix != SUFFIX:
        return None
    records = RecordFile(path)
    if _holds_a_folder(records):
        return member_tables(Archive(path).sizes())
    return [Table("Records", [("records", f"{records.count:,}"), ("size", size_text(path.stat().st_size))])]


def describe_result(folder: Path) -> list[Table]:
    return member_tables(Archive(folder / (read_manifest(folder).dataset + SUFFIX)).sizes())


def verify(file: Path) -> str | None:
    if file.suffix != SUFFIX:
        return None
    records = RecordFile(file)
    size = sum(len(chunk) for index in range(records.count) for chunk in records.chunks(index))
    if _holds_a_folder(records):
        Archive(file)
    return f"{file}: {counted(records.count, 'record')}, {size_text(size)}, all match their checksums."


def member_tables(members: Iterable[tuple[str, int]]) -> list[Table]:
    """Counts and sizes in all, by folder and by type, from each member's path and size."""
    counts: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for name, size in members:
        group = (
            "/".join(name.split("/")[:-1][:FOLDER_LEVELS]) or "(top)",
            posixpath.splitext(name)[1].lower() or "(none)",
        )
        counts[group] += 1
        sizes[group] += size
    tables = [Table("Members", [("files", f"{counts.total():,}"), ("size", size_text(sizes.total()))])]
    for part, title in enumerate(("folder", "type")):
        totals: dict[str, tuple[int, int]] = {}
        for group, count in counts.items():
            files, size = totals.get(group[part], (0, 0))
            totals[group[part]] = files + count, size + sizes[group]
        largest = sorted(totals.items(), key=lambda item: -item[1][1])
        if rest := [total for _, total in largest[MOST_ROWS:]]:
            largest[MOST_ROWS:] = [
                (f"{len(rest):,} more", (sum(each[0] for each in rest), sum(each[1] for each in rest)))
            ]
        rows = [(name, f"{files:,}", size_text(size)) for name, (files, size) in largest]
        tables.append(Table(f"By {title}", rows, (title, "files", "size")))
    return tables


def _holds_a_folder(records: RecordFile) -> bool:
    return records.count > 0 and next(records.chunks(records.count - 1)).startswith(TREE_MAGIC)
