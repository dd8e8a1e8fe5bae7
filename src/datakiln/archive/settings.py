"""The settings of `kind: archive`."""

from typing import Any, Literal

from pydantic import Field, field_validator

from datakiln.core.settings import DatasetSettings, SourcePath


class ArchiveSettings(DatasetSettings):
    """Many small files, from folders, zips or tars, as one FFRecord file."""

    kind: Literal["archive"]
    source: SourcePath | tuple[SourcePath, ...] = Field(
        description="A folder, a zip or a tar (plain, gz, bz2 or xz), or a glob or a list of those. "
        "Their contents are merged into one tree, and links are followed."
    )
    include: tuple[str, ...] | None = Field(
        default=None, description="Patterns, as in `.gitignore`, of what to pack. By default, everything."
    )
    exclude: tuple[str, ...] = Field(
        default=(), description="Patterns, as in `.gitignore`, of what to leave out. They win over `include`."
    )

    unpack: tuple[str, ...] = Field(
        default=(),
        description="Patterns of members that are zips or tars themselves. Each becomes a folder of "
        "its name, less the suffix.",
    )

    @field_validator("source", mode="before")
    @classmethod
    def _refuse_empty_entries(cls, source: Any) -> Any:
        # As a path, an empty text stands for the whole working folder.
        if isinstance(source, list) and "" in source:
            raise ValueError("the list has an empty entry. Remove it, or give it a path")
        return source
