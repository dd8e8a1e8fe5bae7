"""What each stage is told."""

from dataclasses import dataclass

from datakiln.records.format import FeatureChoice


@dataclass(frozen=True)
class ShardOptions:
    """How a shard's records are decoded."""

    features: dict[str, FeatureChoice]
    keeps_others: bool
    """Whether features that are not listed are kept too."""
    limit: int | None = None
    """The most records of all the job's shards together."""
    tensorflow: bool = False


@dataclass(frozen=True)
class SchemaOptions:
    """What finding the schema needs besides the shards' summaries."""

    features: dict[str, FeatureChoice]
    required: tuple[str, ...]
    """The features that the config names."""


@dataclass(frozen=True)
class WriteOptions:
    """How a split's file is stored."""

    gzip: bool
