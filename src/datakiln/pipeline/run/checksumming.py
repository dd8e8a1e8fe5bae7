"""Working out the checksums of new sources while a job computes, when their bytes are being read anyway."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from types import TracebackType
from typing import Self

from datakiln.core.source_checksums import checksum_of
from datakiln.core.sources import Source
from datakiln.pipeline.run.job_files import ExpectedSource
from datakiln.pipeline.store.known_sources import SourceNote

# A job that used little of a huge source waits for the rest for this part of its own time, and then gives up.
MOST_DELAY = 0.1
# Up to this many bytes, it always waits.
ALWAYS_FINISHED_BYTES = 1 << 28


class _GivenUp(Exception):
    pass


class Checksumming:
    """A thread that reads a job's shares of its sources. Unless `reads` is set, it waits to be told the checksums."""

    def __init__(self, sources: Mapping[Source, ExpectedSource], *, reads: bool) -> None:
        self._wanted = {source: (planned, planned.share) for source, planned in sources.items() if planned.share}
        self._checksums: dict[Source, int] = {}
        self._start, self._deadline, self._bytes_read = monotonic(), math.inf, 0
        self._thread = ThreadPoolExecutor(1)
        self._reads, self._has_failed = reads, False

    def __enter__(self) -> Self:
        if self._reads:
            self._thread.submit(self._read)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: BaseException | TracebackType | None) -> None:
        self._has_failed = error is not None
        self._deadline = monotonic() + MOST_DELAY * (monotonic() - self._start)
        self._thread.shutdown()

    def note(self, source: Source, checksum: int) -> None:
        """Take a checksum that the script worked out as it read."""
        self._checksums[source] = checksum

    def notes(self) -> list[SourceNote]:
        """Return what the store is to keep, once the job has ended and its sources are seen to be unchanged."""
        return [
            SourceNote(planned.stamp.digest, planned.stamp.layout, planned.key, *share, self._checksums.get(source))
            for source, (planned, share) in self._wanted.items()
        ]

    def _read(self) -> None:
        with suppress(_GivenUp):
            for source, (planned, share) in self._wanted.items():
                self._checksums[source] = checksum_of(source, share.of(planned.stamp.size), self._count)

    def _count(self, size: int) -> None:
        self._bytes_read += size
        if self._has_failed or (self._bytes_read > ALWAYS_FINISHED_BYTES and monotonic() > self._deadline):
            raise _GivenUp
