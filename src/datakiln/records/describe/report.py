"""The sections of the report on a dataset of records."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datakiln.core.description import TextTable
from datakiln.core.description.charts import histogram
from datakiln.core.description.report import Gallery, Picture
from datakiln.records.describe.inspection import split_tables
from datakiln.records.format import BYTES, STORED_SPLIT
from datakiln.records.read.stored_split import FeatureReader, StoredSplit, decoded_image

MOST_HISTOGRAMS = 24
SAMPLED_VALUES = 20_000
PLACES_SAMPLED = 20
THUMBNAILS = 8
MOST_FEATURES_WITH_THUMBNAILS = 4
THUMBNAIL_SIDE = 128


def report_sections(inputs: Mapping[str, Path]) -> list[TextTable | Gallery]:
    """Return the schema, histograms and thumbnails. `inputs` are the stages' folders, by label."""
    splits = {
        label.removeprefix("write-"): StoredSplit(folder / STORED_SPLIT)
        for label, folder in inputs.items()
        if label.startswith("write-")
    }
    first = next(iter(splits.values()))
    numeric = [feature.name for feature in first.features if feature.dtype != BYTES]
    histograms = [
        histogram("", {split: _sampled(file.readers[name]) for split, file in splits.items()}, name)
        for name in numeric[:MOST_HISTOGRAMS]
    ]
    note = f"From up to {SAMPLED_VALUES:,} values of each split." + f" Only the first {MOST_HISTOGRAMS} are drawn." * (
        len(numeric) > MOST_HISTOGRAMS
    )
    thumbnails = (
        Gallery(f"Some of {name}", list(_thumbnails(reader)), "thumbnail") for name, reader in first.readers.items()
    )
    galleries = [
        Gallery("The numbers, by split", histograms, "third", note),
        *islice((own for own in thumbnails if own.pictures), MOST_FEATURES_WITH_THUMBNAILS),
    ]
    return [*split_tables(splits), *(gallery for gallery in galleries if gallery.pictures)]


def _sampled(reader: FeatureReader) -> NDArray[np.float64]:
    """Return values from places spread evenly over a feature's array."""
    values = reader.values
    rows = max(1, SAMPLED_VALUES // PLACES_SAMPLED // math.prod(values.shape[1:]))
    starts = range(0, len(values), max(rows, len(values) // PLACES_SAMPLED))
    sampled = np.concatenate([np.empty(0), *(values[start : start + rows].ravel() for start in starts)])
    return sampled[:: 1 + len(sampled) // (2 * SAMPLED_VALUES)]


def _thumbnails(reader: FeatureReader) -> Iterator[Picture]:
    """Yield the first values of a feature that are encoded images, or arrays of bytes in an image's shape."""
    feature = reader.feature
    is_raw = (
        feature.dtype == "uint8"
        and not feature.offsets
        and len(feature.row_shape) == 3
        and feature.row_shape[2] in (1, 3)
    )
    count = len(reader.values) if is_raw else len(reader.offsets[-1]) - 1 if feature.dtype == BYTES else 0
    for number in range(min(count, THUMBNAILS)):
        with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # Most bytes are no image.
            pixels = reader.values[number] if is_raw else decoded_image(reader.byte_strings(number, number + 1)[0])
            image, content = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), io.BytesIO()
            image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            image.save(content, "png")
            yield Picture(" x ".join(map(str, pixels.shape)), content.getvalue())
