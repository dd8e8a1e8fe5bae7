"""`RecordDataset`, which gives the records of one split in any order, and `collate`, which makes a batch of them."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from datakiln.core.manifest import split_file
from datakiln.core.readers import PinnedFile, Reader
from datakiln.records.read.stored_split import StoredSplit


class RecordSample(dict[str, Any]):
    """A record's features by name."""

    varying: frozenset[str] = frozenset()
    """The features whose shape the schema does not fix. They are never stacked, even where a batch happens to agree."""


class RecordDataset(Reader):
    """The records of one split. `[i]` is a dict with a NumPy array, or a list, for each feature."""

    _unpickled = ("_file", "_varying")

    def __init__(self, folder: str | os.PathLike[str], split: str) -> None:
        self._pinned = PinnedFile(split_file(Path(folder), split, "records"))
        self._open()

    def __len__(self) -> int:
        return len(self._file)

    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]:
        if not -len(self._file) <= (record := operator.index(index)) < len(self._file):
            raise IndexError(f"There is no record {record:,}: the split has {len(self._file):,}, numbered from 0.")
        record %= len(self._file)
        sample = RecordSample({name: reader.read(record) for name, reader in self._file.readers.items()})
        sample.varying = self._varying
        return sample

    def _open(self) -> None:
        self._file = self._pinned.open(StoredSplit)
        self._varying = frozenset(feature.name for feature in self._file.features if not feature.is_fixed)


def collate(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Stack the features whose shape the schema fixes, and list the rest. It serves as a DataLoader's `collate_fn`.

    What a program has added or changed is stacked if it is a number or an array, of one shape in all samples.
    """
    if not samples:
        raise ValueError("`collate` needs at least one sample.")
    varying, batch = getattr(samples[0], "varying", ()), {}
    for name, first in samples[0].items():
        values = [sample[name] for sample in samples]
        is_array = name not in varying and (hasattr(first, "shape") or isinstance(first, int | float))
        batch[name] = (
            np.array(values) if is_array and len({getattr(value, "shape", ()) for value in values}) == 1 else values
        )
    return batch
