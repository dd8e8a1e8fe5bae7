"""One source as planning sees it: its settings, with the dataset's defaults filled in, and its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from datakiln.core.errors import warn
from datakiln.grid.source_settings import SourceSettings
from datakiln.grid.stages.load.planning.catalog import CatalogFile
from datakiln.grid.stages.load.planning.listing import files_text


@dataclass(frozen=True, eq=False)
class CatalogedSource:
    """A source's settings, and what each of its files holds."""

    name: str
    """Empty under the setting `source`."""
    settings: SourceSettings
    files: Sequence[CatalogFile]

    @cached_property
    def unlike_files(self) -> list[CatalogFile]:
        """The first file of each kind. Thousands of daily files are usually of one."""
        firsts: dict[int, CatalogFile] = {}
        for file in self.files:
            firsts.setdefault(id(file.kind), file)
        return list(firsts.values())

    @property
    def files_text(self) -> str:
        """What a message calls the files: the first one, and how many more there are."""
        return files_text(self.files[0].path, len(self.files))

    def advice(self, setting: str) -> str:
        """Return a phrase that tells how to give this source a setting, such as "aggregate: mean"."""
        if self.name:
            return f"set `{setting}` on the source"
        return f"replace `source` by `sources: {{data: {{path: ..., {setting}}}}}`"

    def warn(self, message: str) -> None:
        warn(f"`{self.name}`: {message}" if self.name else message)


def sentence(phrase: str) -> str:
    """Return the phrase with a capital first letter and a full stop."""
    return f"{phrase[:1].upper()}{phrase[1:]}."
