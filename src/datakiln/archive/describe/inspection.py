"""Describes and verifies archives, and describes the folders, zips and tars that they are packed from."""

import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from datakiln.archive.format import SUFFIX, TREE_MAGIC
from datakiln.archive.read.archive import Archive
from datakiln.archive.read.records import RecordFile
from datakiln.archive.sources.find import download_patterns, file_format
from datakiln.archive.sources.merge import merge_sources
from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.sources.walk import FolderSource
from datakiln.core.description import Suggestion, TextTable
from datakiln.core.manifest import read_manifest
from datakiln.core.sources import Source, find_sources
from datakiln.core.wording import counted, size_text

MOST_ROWS = 15
# Members are counted by this many leading folders of their paths.
FOLDER_LEVELS = 2

_EXCLUDE = Suggestion("exclude", ["._*", ".DS_Store", "__MACOSX/"], "what macOS adds; patterns as in .gitignore")


def suggest(source: Path) -> list[Suggestion] | None:
    """Return the settings that pack a folder, a zip, a tar or a glob of zips and tars; otherwise None."""
    if not source.is_dir():
        return [_EXCLUDE] if all(file_format(file.path) for file in find_sources(source)) else None
    if patterns := download_patterns(source):
        comment = "their contents are merged; name the folder to pack them as they are"
        return [Suggestion("source", patterns[0] if len(patterns) == 1 else patterns, comment), _EXCLUDE]
    return [_EXCLUDE]


def suggest_together(sources: Sequence[Path]) -> list[tuple[list[Path], list[Suggestion]]]:
    """Make one dataset of all the zips and tars that lie in one folder, as the parts of a download do."""
    by_folder: defaultdict[Path, list[Path]] = defaultdict(list)
    for file in filter(file_format, sources):
        by_folder[file.absolute().parent].append(file)
    return [(files, [_EXCLUDE]) for files in by_folder.values() if len(files) > 1]


def describe(path: Path) -> list[TextTable] | None:
    """Describe an FFRecord file, or the archive that a folder, a zip or a tar would give."""
    if path.is_dir():
        states = FolderSource(path, ".").states()
        return member_tables((state.name, state.size) for state in states if not state.name.endswith("/"))
    if path.suffix == SUFFIX:
        records = RecordFile(path)
        if _holds_a_folder(records):
            return member_tables(Archive(path).file_sizes())
        return [TextTable("Records", [("records", f"{records.count:,}"), ("size", size_text(path.stat().st_size))])]
    if not file_format(path):
        return None
    members = merge_sources([Source(path, path.name)], Patterns(), free_bytes=math.inf)
    return member_tables((member.name, member.copies[0].size) for member in members if member.copies)


def describe_result(folder: Path) -> list[TextTable]:
    """Return tables of the members of the archive in a result folder."""
    return member_tables(Archive(folder / (read_manifest(folder).dataset + SUFFIX)).file_sizes())


def verify(file: Path) -> str | None:
    """Check every record of an FFRecord file, and its tree if it has one. Returns None for any other file."""
    if file.suffix != SUFFIX:
        return None
    records = RecordFile(file)
    size = sum(len(chunk) for index in range(records.count) for chunk in records.chunks(index))
    if _holds_a_folder(records):
        Archive(file)  # Opening it checks the tree.
    return f"{file}: {counted(records.count, 'record')}, {size_text(size)}, all match their checksums."


def member_tables(members: Iterable[tuple[str, int]]) -> list[TextTable]:
    """Return tables of counts and sizes in all, by folder and by type, given each file's path and size in bytes."""
    by_folder, by_type = _Totals("folder"), _Totals("type")
    for name, size in members:
        by_folder.add("/".join(name.split("/")[:-1][:FOLDER_LEVELS]) or "(top)", size)
        by_type.add(posixpath.splitext(name)[1].lower() or "(none)", size)
    in_all = [("files", f"{by_type.files.total():,}"), ("size", size_text(by_type.sizes.total()))]
    return [TextTable("Members", in_all), by_folder.table(), by_type.table()]


class _Totals:
    """The number and size of the files in each group, such as each folder."""

    def __init__(self, grouped_by: str) -> None:
        self._grouped_by = grouped_by
        self.files: Counter[str] = Counter()
        self.sizes: Counter[str] = Counter()

    def add(self, group: str, size: int) -> None:
        self.files[group] += 1
        self.sizes[group] += size

    def table(self) -> TextTable:
        """Return a row for each of the largest groups, and one for the rest."""
        groups = [group for group, _ in self.sizes.most_common()]
        rows = [self._row(group, [group]) for group in groups[:MOST_ROWS]]
        if rest := groups[MOST_ROWS:]:
            rows.append(self._row(f"{len(rest):,} more", rest))
        return TextTable(f"By {self._grouped_by}", rows, (self._grouped_by, "files", "size"))

    def _row(self, label: str, groups: list[str]) -> tuple[str, str, str]:
        files, size = sum(self.files[group] for group in groups), sum(self.sizes[group] for group in groups)
        return label, f"{files:,}", size_text(size)


def _holds_a_folder(records: RecordFile) -> bool:
    """Say whether the file is a packed folder, whose last record is a tree of names, and not plain records."""
    return records.count > 0 and next(records.chunks(records.count - 1)).startswith(TREE_MAGIC)
