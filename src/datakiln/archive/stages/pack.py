"""Packs a folder, or several folders, zips and tars, into one FFRecord file."""

import os
import pickle
import shutil
import tempfile
from array import array
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from isal.isal_zlib import crc32

from datakiln.archive.format import TREE_MAGIC, header_size
from datakiln.archive.sources.listing import ListedRegularFile
from datakiln.archive.sources.merge import list_source, merge_sources
from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.sources.walk import FolderSource
from datakiln.archive.stages.copy_folder import copy_folder
from datakiln.archive.stages.copy_merged import copy_merged
from datakiln.archive.stages.writer import archive_path, encode_header
from datakiln.core.disk import replacing, require_space
from datakiln.core.errors import DataError
from datakiln.core.sources import Source


def pack_folder(folder: str | os.PathLike[str], out_file: str | os.PathLike[str], verbose: bool = False) -> None:
    """Pack `folder` into `out_file`, which appears whole or not at all. `verbose` prints each member's name."""
    out = archive_path(out_file)
    with replacing(out) as partial_file:
        names = _pack_one_folder(FolderSource(Path(folder), ".", outputs=(out,) if out.exists() else ()), partial_file)
    if verbose:
        print(*(name for name in names if not name.endswith("/")), sep="\n")


def pack_sources(
    sources: Sequence[Source], patterns: Patterns, out: Path, note_checksum: Callable[[Source, int], None]
) -> None:
    """Write the archive that unpacking all `sources` into one folder, and then packing that, would give.

    A single folder's checksum goes to `note_checksum`, since a second pass over small files would double the time.
    """
    if len(sources) == 1 and isinstance(sources[0], FolderSource) and not patterns.unpack:
        names = _pack_one_folder(sources[0], out, partial(note_checksum, sources[0]))
    else:
        with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
            members = merge_sources(sources, patterns, shutil.disk_usage(out.parent).free, Path(scratch))
            names, files = [member.name for member in members], [member.copies for member in members if member.copies]
            _write_archive(out, names, [copies[0].size for copies in files], partial(copy_merged, files))
    if all(name.endswith("/") for name in names):
        raise _nothing_to_pack(sources)


def _nothing_to_pack(sources: Sequence[Source]) -> DataError:
    """Return the error for an archive without files, with some of the names that the patterns were tried on."""
    whole = (replace(source, patterns=Patterns()) if isinstance(source, FolderSource) else source for source in sources)
    files = (listed for source in whole for listed in list_source(source) if isinstance(listed, ListedRegularFile))
    if not (names := [file.name for file in islice(files, 3)]):
        return DataError(f"{sources[0].path} holds no files.\nCheck `source`, or download it again.")
    return DataError(
        f"`include` and `exclude` leave no file of {sources[0].path}, which holds files such as {', '.join(names)}.\n"
        "Correct the patterns. They are matched against these paths, and letter case counts."
    )


def _pack_one_folder(source: FolderSource, out: Path, note_checksum: Callable[[int], None] | None = None) -> list[str]:
    """Pack a folder, whose listing is in the archive's order already, and return the names that were packed."""
    states = list(source.states())
    names, files = [state.name for state in states], [state for state in states if not state.name.endswith("/")]
    _write_archive(out, names, [file.size for file in files], partial(copy_folder, source.path, files, note_checksum))
    return names


def _write_archive(
    out: Path, names: Sequence[str], file_sizes: Sequence[int], copy_files: Callable[[BinaryIO], "array[int]"]
) -> None:
    """Write the files' contents, then the tree, and the header last.

    `names` are those of the files and the folders, in order. `copy_files` writes the contents from the current
    position on, and returns their checksums.
    """
    tree = _encode_tree(names)
    sizes = [*file_sizes, len(tree)]
    start = header_size(len(sizes))
    require_space(out.parent, start + sum(sizes))
    with out.open("wb") as file:
        file.seek(start)
        checksums = copy_files(file)
        file.seek(start + sum(file_sizes))
        file.write(tree)
        checksums.append(crc32(tree))
        file.seek(0)
        file.write(encode_header(checksums, sizes))


def _encode_tree(names: Sequence[str]) -> bytes:
    """Return the archive's last record, which maps each file's name to the number of its record."""
    # Pickle writes a repeated name out again only if it is another object. ffrecord's names are, and so is each
    # slice taken here, which keeps the bytes equal to ffrecord's.
    folders: dict[str, OrderedDict[str, Any]] = {"": OrderedDict()}
    index = 0
    for name in names:
        if name.endswith("/"):
            parent, _, last = name[:-1].rpartition("/")
            folders[parent][last] = folders[name[:-1]] = OrderedDict()
        else:
            parent, _, last = name.rpartition("/")
            folders[parent][last] = index
            index += 1
    return TREE_MAGIC + pickle.dumps(folders[""], protocol=4)
