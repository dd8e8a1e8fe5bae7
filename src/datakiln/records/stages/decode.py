"""Decodes shards into the store. `<stem>.bin` holds one's batches of columns, and `<stem>.json` sums them up."""

import json
import math
import pickle
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from datakiln.core import tfrecord
from datakiln.core.cache import unpickle_values
from datakiln.core.errors import DataError, prefixed
from datakiln.core.progress import Progress
from datakiln.core.reuse import Reuse
from datakiln.core.sources import Source
from datakiln.records.format import BYTES, FeatureChoice, Level
from datakiln.records.options import ShardOptions
from datakiln.records.stages import columns
from datakiln.records.stages.columns import Column, check_feature_count

TENSORFLOW_MODULE = "datakiln.records.stages.tensorflow_columns"
_SIZE = struct.Struct("<Q")


@dataclass
class ColumnSummary:
    """What the schema needs to know of one feature in some records."""

    key: str
    is_list: bool
    first_of_type: dict[str, str] = field(default_factory=dict)
    """For each type that it is written as, the file and the record in which that is first seen."""
    present: int = 0
    """The records in which it has any value or step."""
    totals: dict[Level, int] = field(default_factory=dict)
    ranges: dict[Level, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest count of each level, among the batches in which the feature occurs."""

    @classmethod
    def of(cls, column: Column, file: str) -> Self:
        """Sum up one batch."""
        counts = {level: own for level, own in column.counts.items() if len(own)}
        return cls(
            column.key,
            column.is_list,
            {
                dtype: f"{file}, record {record}"
                for dtype, record in sorted(column.first_of_type.items(), key=lambda seen: seen[1])
            },
            int(np.count_nonzero(next(iter(column.counts.values())))),
            {level: int(own.sum()) for level, own in counts.items()},
            {level: (int(own.min()), int(own.max())) for level, own in counts.items()},
        )

    def absorb(self, later: "ColumnSummary") -> None:
        """Add more records. Refuses a feature that changes its type."""
        for dtype, place in later.first_of_type.items():
            self.first_of_type.setdefault(dtype, place)
        if len(self.first_of_type) > 1:
            seen = " and ".join(
                f"{dtype} in {place}" for dtype, place in sorted(self.first_of_type.items(), key=lambda seen: seen[1])
            )
            raise DataError(
                f"`{self.key}` changes its type: it is {seen}.\n"
                "Leave it out with `features`, or leave out the files that differ."
            )
        self.present += later.present
        for level, (least, most) in later.ranges.items():
            known = self.ranges.get(level, (least, most))
            self.ranges[level] = min(known[0], least), max(known[1], most)
            self.totals[level] = self.totals.get(level, 0) + later.totals[level]


@dataclass
class ShardSummary:
    """The features of some records, by their keys and whether they are feature lists."""

    records: int = 0
    columns: dict[tuple[str, bool], ColumnSummary] = field(default_factory=dict)

    def absorb(self, records: int, summaries: Iterable[ColumnSummary]) -> None:
        """Add more records."""
        self.records += records
        for later in summaries:
            self.columns.setdefault((later.key, later.is_list), ColumnSummary(later.key, later.is_list)).absorb(later)
        check_feature_count(len(self.columns))

    def absorb_file(self, path: Path) -> None:
        """Add the records of a decoded shard's `.json`."""
        content = json.loads(path.read_bytes())
        self.absorb(content["records"], (ColumnSummary(**column) for column in content["columns"]))


def stem_of(shard: Source) -> str:
    """Return what the names of a shard's files in the store begin with."""
    return xxhash.xxh3_64_hexdigest(shard.name.encode(errors="surrogateescape"))


def decode_shards(shards: Sequence[Source], options: ShardOptions, out: Path, reuse: Reuse) -> None:
    """Decode each shard into the folder `out`, unless `reuse` can put its files there from an earlier job."""
    progress = Progress("decoding", sum(shard.path.stat().st_size for shard in shards))
    for shard in shards:
        names = [f"{stem_of(shard)}.bin", f"{stem_of(shard)}.json"]
        reuse(names, partial(_decode, shard, options, out, progress), made_from=[shard], recipe=options)
        if options.limit is not None:
            options = replace(options, limit=options.limit - json.loads((out / names[1]).read_bytes())["records"])


def decoded_batches(path: Path) -> Iterator[tuple[int, list[Column]]]:
    """Yield the number of records and the columns of each batch in a shard's `.bin`."""
    with path.open("rb") as file:
        while header := file.read(_SIZE.size):
            yield unpickle_values(file.read(*_SIZE.unpack(header)))


def parsed_batches(
    path: Path, options: ShardOptions, progress: Progress | None = None
) -> Iterator[tuple[int, list[Column]]]:
    """Yield the number of records and the chosen columns of each batch of a TFRecord file."""
    reader: Any = import_module(TENSORFLOW_MODULE) if options.tensorflow else None
    for batch in (reader or tfrecord).batches_in(path) if options.limit != 0 else ():
        batch = batch.head(options.limit - batch.first) if options.limit else batch
        with prefixed(path):
            found = (reader or columns).columns_of(batch, lambda key: options.keeps_others or key in options.features)
            for column in found:
                _apply(options.features.get(column.key, FeatureChoice()), column, batch.first)
        yield len(batch), sorted(found, key=lambda column: (column.key, column.is_list))
        if progress:
            progress.advance(batch.span)
        if batch.first + len(batch) == options.limit:
            return


def _decode(shard: Source, options: ShardOptions, out: Path, progress: Progress) -> None:
    summary = ShardSummary()
    with (out / f"{stem_of(shard)}.bin").open("wb") as file:
        for records, found in parsed_batches(shard.path, options, progress):
            summary.absorb(records, (ColumnSummary.of(column, shard.name) for column in found))
            for column in found:  # Counts are mostly small, and would otherwise take more room than the values.
                column.counts = {
                    level: own.astype(np.min_scalar_type(own.max(initial=0))) for level, own in column.counts.items()
                }
            pickled = pickle.dumps((records, found), pickle.HIGHEST_PROTOCOL)
            file.writelines([_SIZE.pack(len(pickled)), pickled])
    content = {"records": summary.records, "columns": list(map(asdict, summary.columns.values()))}
    (out / f"{stem_of(shard)}.json").write_text(json.dumps(content), "ascii")


def _apply(choice: FeatureChoice, column: Column, first: int) -> None:
    """Give a column the type that the config asks for, and check its shape.

    `first` numbers the batch's first record.
    """

    def refuse(is_wrong: Any, problem: str, remedy: str) -> None:
        if np.any(is_wrong):
            record = first + column.record_of(int(np.argmax(is_wrong)))
            raise DataError(f"record {record}: `{column.key}` {problem}.\n{remedy} in `features`.")

    if len(column.first_of_type) != 1:
        return
    counts, is_bytes = column.counts["values"], BYTES in column.first_of_type
    if choice.dtype and is_bytes:
        size = np.dtype(choice.dtype).itemsize
        byte_counts = np.diff(np.append(0, np.cumsum(column.counts.pop("bytes")))[np.cumsum(counts)], prepend=0)
        refuse(byte_counts % size != 0, f"has bytes that are no whole number of {choice.dtype}", "Correct its `dtype`")
        counts = column.counts["values"] = byte_counts // size
    elif choice.dtype:
        with np.errstate(all="ignore"):
            converted = column.values.astype(choice.dtype)
        is_lost = (
            np.isinf(converted) & np.isfinite(column.values)
            if converted.dtype.kind == "f"
            else converted != column.values
        )
        holders = np.searchsorted(np.cumsum(counts), np.flatnonzero(is_lost), "right")
        refuse(
            np.bincount(holders, minlength=len(counts)) > 0,
            f"has a value that {choice.dtype} cannot hold",
            "Correct its `dtype`",
        )
        column.values = converted
    if choice.is_image:
        refuse((counts > 0) & (not is_bytes), "holds numbers, and no encoded image", "Remove its `decode`")
    elif choice.shape is not None:
        refuse(
            (counts > 0) & (is_bytes and not choice.dtype),
            "holds bytes, which have no `shape`",
            "Give it a `dtype`, or `decode: image`,",
        )
        size = abs(math.prod(choice.shape))
        is_unfit = counts % size != 0 if -1 in choice.shape else (counts != size) & (counts > 0)
        refuse(
            is_unfit,
            f"has {counts[is_unfit.argmax()]:,} values, which do not fit the `shape` {list(choice.shape)}",
            "Correct its `shape`",
        )
