"""The settings of `kind: records`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from datakiln.core.settings import Allowed, DatasetSettings, Name, Settings, SourcePath

NumberType = Literal[
    "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64"
]  # fmt: skip
Paths = SourcePath | Annotated[tuple[SourcePath, ...], Field(min_length=1)]


def _as_mapping(value: Any) -> Any:
    """Take one name, or a list of names, for features of which nothing more is said."""
    names = [value] if isinstance(value, str) else value
    if isinstance(names, list | tuple) and not any(isinstance(name, dict | list) for name in names):
        return {str(name): {} for name in names}
    return {name: said or {} for name, said in value.items()} if isinstance(value, dict) else value


class FeatureSettings(Settings):
    """How one feature is read."""

    dtype: NumberType | None = Field(
        default=None,
        description="Bytes are read as raw little-endian numbers of this type, whether they are one value or many. "
        "Numbers are converted to it.",
    )
    shape: tuple[int, ...] | None = Field(
        default=None,
        description="The shape of a record's values, or of a step's in a feature list. It may hold one -1.",
    )
    decode: Literal["image"] | None = Field(
        default=None, description="`image` keeps the bytes of a PNG or a JPEG, and decodes them when a sample is read."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shape and (self.shape.count(-1) > 1 or any(size < 1 and size != -1 for size in self.shape)):
            raise ValueError("`shape` holds sizes from 1 up, and at most one -1")
        if self.decode and self.dtype not in (None, "uint8"):
            raise ValueError("`decode: image` gives uint8. Remove `dtype`")
        return self


class RecordSettings(DatasetSettings):
    """TFRecord files of `tf.Example` or `tf.SequenceExample`, as an HDF5 file for each split."""

    kind: Literal["records"]
    source: Paths | Annotated[dict[Name, Paths], Field(min_length=1)] = Field(
        description="`{split: file, glob or list}`; one of those alone, for `train`; or a folder whose file names tell "
        "the splits, as those of TensorFlow Datasets do. Files may be plain, gzip or zlib."
    )
    features: Annotated[
        Annotated[dict[str, FeatureSettings], Field(min_length=1)] | None, BeforeValidator(_as_mapping)
    ] = Field(
        default=None,
        description="A list of names, or `{name: settings}` with [settings of its "
        "own](#a-feature-of-records). By default, "
        "all. The shapes and images of a `features.json` beside the files are the defaults.",
    )
    limit: PositiveInt | None = Field(default=None, description="Keep only so many records of each split: the first.")
    compression: Literal["none", "gzip"] = Field(default="none", description="`gzip` compresses each array in chunks.")
    reader: Literal["native", "tensorflow"] = Field(
        default="native", description="Both give the same file. `tensorflow` needs the extra of that name."
    )
    statistics: bool = Field(default=True, description="Write `stats.json` from the `train` split.")
    allow: Allowed[Literal["overlapping_splits"]] = Field(
        default=(), description="`overlapping_splits` lets one file lie in two splits, which is otherwise refused."
    )
