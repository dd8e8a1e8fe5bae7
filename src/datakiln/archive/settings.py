"""The settings of `kind: archive`."""

from typing import Literal

from pydantic import Field

from datakiln.core.settings import DatasetSettings, UserPath


class ArchiveSettings(DatasetSettings):
    """A folder of many small files, as one FFRecord file."""

    kind: Literal["archive"]
    source: UserPath = Field(description="A folder. Links in it are followed.")
    include: tuple[str, ...] | None = Field(
        default=None, description="Patterns, as in `.gitignore`, of what to pack. By default, everything."
    )
    exclude: tuple[str, ...] = Field(
        default=(), description="Patterns, as in `.gitignore`, of what to leave out. They win over `include`."
    )
