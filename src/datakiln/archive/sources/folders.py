"""Lists and reads a folder that is merged with other sources."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from datakiln.archive.sources.listing import Listed, ListedFolder, ListedRegularFile, read_chunks
from datakiln.archive.sources.walk import FolderSource, changed_while_packing


def list_folder(source: FolderSource) -> Iterator[Listed]:
    """Yield the files and folders that the source's patterns select, in the order that they are packed."""
    for position, state in enumerate(source.states()):
        if state.name.endswith("/"):
            yield ListedFolder(source.path, state.name)
        else:
            yield _LooseFile(source.path, state.name, state.size, position)


@dataclass(slots=True, eq=False)
class _LooseFile(ListedRegularFile):
    """An ordinary file in a source folder."""

    def open_source(self) -> nullcontext[None]:
        return nullcontext()

    def chunks(self, opened: None) -> Iterator[bytes]:
        # Any other change is caught when the job lists its sources again, before its result is kept.
        path = os.path.join(self.source, self.name)
        try:
            with open(path, "rb", buffering=0) as file:
                yield from read_chunks(file, self.size)
        except FileNotFoundError:
            raise changed_while_packing(path, "vanished") from None
        except EOFError:
            raise changed_while_packing(path, "changed") from None
