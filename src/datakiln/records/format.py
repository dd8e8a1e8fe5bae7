"""The files of a dataset of records, and how each feature lies in them."""

from dataclasses import dataclass
from typing import Any, Literal

FORMAT_VERSION = 3

STORED_SPLIT = "split.h5"
"""A split's file in the store. It is published as `<split>.h5`."""
SCHEMA_FILE = "schema.json"
STATISTICS_FILE = "stats.json"
SCHEMA_ATTRIBUTE = "schema"
RECORDS_ATTRIBUTE = "records"

BYTES = "bytes"

Level = Literal["steps", "values", "bytes"]
"""What is counted: a feature list's steps in a record, the values in a record or step, or the bytes in a value."""


@dataclass(frozen=True)
class FeatureChoice:
    """What the config, or a `features.json`, says of one feature."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    is_image: bool = False


@dataclass(frozen=True)
class Feature:
    """One feature of the schema."""

    name: str
    """What a sample calls it."""
    key: str
    """What the records call it. That is `name`, unless a feature list shares it with a feature of the context."""
    is_list: bool
    dtype: str
    """A NumPy type, or `bytes`."""
    stored_as: str
    """The HDF5 dataset that holds its values."""
    row_shape: tuple[int, ...]
    """The shape of one row of that dataset."""
    offsets: dict[Level, str]
    """For each level whose counts vary, from the outermost, the dataset of where each item begins in the next."""
    shape: tuple[int, ...] | None
    """What the values of a record or a step are reshaped to, if the config says so."""
    is_image: bool
    most_values: int
    """In any record or step."""

    @property
    def is_fixed(self) -> bool:
        """Whether it has one shape in every sample."""
        return not self.offsets or (self.is_image and self.shape is not None and -1 not in self.shape)


def features_of(content: list[dict[str, Any]]) -> list[Feature]:
    """Return the features that `schema.json` lists."""
    shapes: list[dict[str, Any]] = [
        {key: tuple(value) for key, value in feature.items() if isinstance(value, list)} for feature in content
    ]
    return [Feature(**feature | own) for feature, own in zip(content, shapes, strict=True)]
