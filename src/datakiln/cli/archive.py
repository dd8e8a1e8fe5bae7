"""`datakiln archive ls|cat|extract`. The readers are imported on use, so that other commands start without NumPy."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datakiln.core.wording import counted, printable

if TYPE_CHECKING:
    from datakiln.archive.read.archive import Archive

app = typer.Typer(no_args_is_help=True)

ArchiveFile = Annotated[Path, typer.Argument(metavar="ARCHIVE", help="An .ffr file.")]


@app.command()
def ls(file: ArchiveFile, path: Annotated[str, typer.Argument(help="A folder in the archive.")] = "") -> None:
    """List every member at or below PATH, one to a line. A folder's name ends in a slash."""
    for name, entry in _open(file).at_or_below(path):
        if name:
            print(printable(name if isinstance(entry, int) else f"{name}/"))


@app.command()
def cat(file: ArchiveFile, member: Annotated[str, typer.Argument(help="A file in the archive.")]) -> None:
    """Write a member to standard output."""
    from datakiln.archive.read.tree import find_member

    archive = _open(file)
    sys.stdout.buffer.writelines(archive.records.chunks(find_member(archive.tree, member)))


@app.command()
def extract(
    file: ArchiveFile,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the archive's root goes.")],
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="[PATH]...", help="Files or folders in the archive; by default all.")
    ] = None,
) -> None:
    """Write members as real files under DIR. Overwrites nothing."""
    from datakiln.archive.read import extract as extraction

    print(f"Extracted {counted(extraction.extract(_open(file), paths or [''], folder), 'file')} into {folder}.")


def _open(file: Path) -> "Archive":
    from datakiln.archive.read.archive import Archive

    return Archive(file)
