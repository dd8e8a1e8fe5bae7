"""Copies the files of zips, tars and folders into an archive, without unpacking them.

Each source is read from its start to its end, and each file is written straight to its place in the archive.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import BinaryIO

import xxhash
from isal.isal_zlib import crc32

from datakiln.archive.sources.listing import ListedRegularFile
from datakiln.archive.sources.merge import different_contents
from datakiln.core.disk import write_at
from datakiln.core.progress import Progress


def copy_merged(records: Sequence[tuple[ListedRegularFile, ...]], out: BinaryIO) -> "array[int]":
    """Write the records back to back from the position of `out` on, and return the CRC-32 of each.

    A record is given as each place where the sources hold its file. All of these must have the same content.
    """
    by_source: defaultdict[Path, list[tuple[ListedRegularFile, int]]] = defaultdict(list)
    for index, copies in enumerate(records):
        for file in copies:
            by_source[file.source].append((file, index))
    copier = _RecordCopier(records, out)
    for uses in by_source.values():
        uses.sort(key=lambda use: use[0].position)
        with uses[0][0].open_source() as opened:
            # Through links, one file can be several records.
            for file, same_file in groupby(uses, key=lambda use: use[0]):
                copier.copy(file, file.chunks(opened), [index for _, index in same_file])
    return copier.checksums


class _RecordCopier:
    """Writes files to their records' offsets in any order, and checks that all copies of a record are equal."""

    def __init__(self, records: Sequence[tuple[ListedRegularFile, ...]], out: BinaryIO) -> None:
        self.checksums = array("I", [0]) * len(records)
        self._records, self._descriptor = records, out.fileno()
        self._offsets = array("q", accumulate((copies[0].size for copies in records), initial=out.tell()))
        self._progress = Progress("packing", sum(file.size for copies in records for file in copies))
        # For the records that the sources hold more than once: the first copy that was read, and its hash.
        self._first_copies: dict[int, tuple[ListedRegularFile, bytes]] = {}

    def copy(self, file: ListedRegularFile, chunks: Iterable[bytes], indexes: Sequence[int]) -> None:
        """Write the file's content as each of the records `indexes`."""
        repeated = [index for index in indexes if len(self._records[index]) > 1]
        checksum, done, digest = 0, 0, xxhash.xxh3_128()
        for chunk in chunks:
            for index in indexes:
                write_at(self._descriptor, memoryview(chunk), self._offsets[index] + done)
            checksum, done = crc32(chunk, checksum), done + len(chunk)
            if repeated:
                digest.update(chunk)
            self._progress.advance(len(chunk) * len(indexes))
        for index in indexes:
            self.checksums[index] = checksum
        for index in repeated:
            first, first_digest = self._first_copies.setdefault(index, (file, digest.digest()))
            if digest.digest() != first_digest:
                raise different_contents(first, file)
