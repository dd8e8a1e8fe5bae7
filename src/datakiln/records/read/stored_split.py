"""A split's HDF5 file, published or in the store, and the way from its arrays to a record's features."""

import io
import json
import mmap
import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.hdf5 import open_hdf5
from datakiln.records.format import BYTES, RECORDS_ATTRIBUTE, SCHEMA_ATTRIBUTE, Feature, features_of

ByteReader = Callable[[int, int], bytes]
"""Returns the bytes of an array between two positions."""


class StoredSplit:
    """The features of one split.

    Arrays without compression are mapped, which takes a tenth of the time of h5py's reads.
    """

    def __init__(self, path: Path) -> None:
        self.hdf5 = open_hdf5(path)
        self.features = features_of(json.loads(self.hdf5.attrs[SCHEMA_ATTRIBUTE]))
        self._records = int(self.hdf5.attrs[RECORDS_ATTRIBUTE])
        self._mapped = mmap.mmap(self.hdf5.id.get_vfd_handle(), 0, access=mmap.ACCESS_READ)
        self.readers = {
            feature.name: FeatureReader(
                feature,
                self._array(feature.stored_as),
                list(map(self._array, feature.offsets.values())),
                self._byte_reader(feature.stored_as),
            )
            for feature in self.features
        }

    def __len__(self) -> int:
        return self._records

    def _byte_reader(self, name: str) -> ByteReader:
        """Long values are read with a system call, which takes half the time of faulting in their pages of the map."""
        stored, descriptor = self.hdf5[name], self.hdf5.id.get_vfd_handle()
        if (offset := stored.id.get_offset()) is None:
            return lambda start, stop: stored[start:stop].tobytes()
        return lambda start, stop: (
            self._mapped[offset + start : offset + stop]
            if stop - start < mmap.PAGESIZE
            else os.pread(descriptor, stop - start, offset + start)
        )

    def _array(self, name: str) -> Any:
        stored = self.hdf5[name]
        if not stored.size:
            return np.empty(stored.shape, stored.dtype)
        offset = stored.id.get_offset()
        return stored if offset is None else np.ndarray(stored.shape, stored.dtype, self._mapped, offset)


class FeatureReader:
    """Reads one feature of any record."""

    def __init__(self, feature: Feature, values: Any, offsets: Sequence[Any], read_bytes: ByteReader) -> None:
        self.feature, self.values, self.offsets, self._read_bytes = feature, values, offsets, read_bytes

    def read(self, record: int) -> Any:
        """Return a new array, or lists as deep as the feature needs."""
        if not self.offsets:
            return np.array(self.values[record])
        start, stop = self.offsets[0][record : record + 2].tolist()
        if len(self.offsets) == 1 and self.feature.is_list:
            return np.array(self.values[start:stop])
        if self.feature.is_list:
            return [
                self._values_between(*ends, record) for ends in pairwise(self.offsets[1][start : stop + 1].tolist())
            ]
        return self._values_between(start, stop, record)

    def byte_strings(self, start: int, stop: int) -> list[bytes]:
        """Return some of the values of a feature of bytes, counted through all records."""
        return [self._read_bytes(begin, end) for begin, end in pairwise(self.offsets[-1][start : stop + 1].tolist())]

    def _values_between(self, start: int, stop: int, record: int) -> Any:
        """Return the values of one record, or of one step of a feature list."""
        feature = self.feature
        if feature.dtype != BYTES:
            values = np.array(self.values[start:stop])
            if feature.shape is None:
                return values
            return values.reshape(feature.shape if start < stop or -1 in feature.shape else (0, *feature.shape[1:]))
        if not feature.is_image:
            return self.byte_strings(start, stop)
        images = [self._image(content, record) for content in self.byte_strings(start, stop)]
        return images if feature.most_values > 1 else images[0] if images else np.empty((0, 0, 0), np.uint8)

    def _image(self, content: bytes, record: int) -> NDArray[np.uint8]:
        try:
            return decoded_image(content, self.feature.shape)
        except (OSError, ValueError, SyntaxError) as error:
            raise DataError(
                f"record {record}: `{self.feature.name}` cannot be decoded as an image ({error!s:.100}).\n"
                "Correct its `shape`, or remove its `decode` to get the bytes."
            ) from None


def decoded_image(content: bytes, shape: tuple[int, ...] | None = None) -> NDArray[np.uint8]:
    """Return an encoded image as (rows, columns, channels). A stated `shape` decides the channels, and must fit."""
    from PIL import Image

    modes = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
    with Image.open(io.BytesIO(content)) as image:
        if image.mode.startswith(("I", "F")):
            raise ValueError("it has more than 8 bits in a channel")
        own = (
            image.mode
            if image.mode in modes.values()
            else "L"
            if image.mode == "1"
            else "RGBA"
            if "transparency" in image.info
            else "RGB"
        )
        pixels = np.atleast_3d(np.array(image.convert(modes.get(shape[-1], own) if shape and len(shape) == 3 else own)))
    if shape and any(size not in (-1, found) for size, found in zip(shape, pixels.shape, strict=False)):
        raise ValueError(f"it has the shape {pixels.shape}, and not {shape}")
    return pixels
