"""The checksum of a source's bytes, which several jobs or threads can each work out a share of.

The source's files are taken end to end and cut into pieces. Its checksum is the sum of the pieces' hashes.
"""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

import xxhash

from datakiln.core.sources import Source

PIECE_BYTES = 4 << 20
# Small enough to stay in the processor's cache between the read and the hash.
READ_BYTES = 1 << 19


class Share(NamedTuple):
    """The share at `position`, from 0, of `total` equal ones."""

    position: int = 0
    total: int = 1

    def of(self, size: int) -> range:
        """Return its bytes in a source of that size."""
        pieces = -(-size // PIECE_BYTES)
        start, stop = (PIECE_BYTES * (pieces * edge // self.total) for edge in (self.position, self.position + 1))
        return range(min(start, size), min(stop, size))


def piece_hash(number: int, content: memoryview) -> int:
    """Return what the piece of this number adds to the checksum."""
    return xxhash.xxh3_64_intdigest(content, number)


def checksum_of(source: Source, span: range, on_read: Callable[[int], object]) -> int:
    """Return what the bytes of a `Share` add to the source's checksum. `on_read` is told the size of each read."""
    checksum, offset = 0, span.start
    digest = xxhash.xxh3_64(seed=offset // PIECE_BYTES)
    for chunk in _chunks(source, span) if span else ():
        digest.update(chunk)
        offset += len(chunk)
        on_read(len(chunk))
        if offset % PIECE_BYTES == 0 or offset == span.stop:
            checksum += digest.intdigest()
            digest = xxhash.xxh3_64(seed=offset // PIECE_BYTES)
    return checksum


def _chunks(source: Source, span: range) -> Iterator[memoryview]:
    """Yield these bytes of the source. No chunk crosses the end of a piece, and each lasts only until the next."""
    buffer, file_start = memoryview(bytearray(min(READ_BYTES, len(span)))), 0
    for state in source.states():
        start, stop = max(span.start, file_start), min(span.stop, file_start + state.size)
        if start < stop:
            descriptor = os.open(f"{source.path}/{state.name}" if state.name else source.path, os.O_RDONLY)
            try:
                while start < stop:
                    room = buffer[: min(stop - start, PIECE_BYTES - start % PIECE_BYTES)]
                    if not (count := os.preadv(descriptor, [room], start - file_start)):
                        return
                    yield room[:count]
                    start += count
            finally:
                os.close(descriptor)
        file_start += state.size
        if file_start >= span.stop:
            return
