"""What each stage is told of the settings."""

from dataclasses import dataclass

from datakiln.mesh.sources.metadata import Field, Metadata


@dataclass(frozen=True)
class ConvertOptions:
    metadata: Metadata
    kept: tuple[Field, ...]
    limit: int | None
    tiled: bool
    gzip: bool
    tensorflow: bool
