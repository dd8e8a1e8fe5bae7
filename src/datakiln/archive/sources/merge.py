"""Merges the listings of folders, zips and tars into the tree that unpacking them into one folder would give."""

import errno
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from datakiln.archive.format import MAX_DEPTH
from datakiln.archive.sources.find import file_format
from datakiln.archive.sources.folders import list_folder
from datakiln.archive.sources.listing import (
    Listed,
    ListedFolder,
    ListedHardLink,
    ListedRegularFile,
    ListedSymlink,
    Unpackable,
)
from datakiln.archive.sources.nested import with_inner_members
from datakiln.archive.sources.patterns import OR_EXCLUDE, Patterns
from datakiln.archive.sources.tars import list_tar
from datakiln.archive.sources.walk import FolderSource
from datakiln.archive.sources.zips import list_zip
from datakiln.core.errors import DataError
from datakiln.core.sources import Source
from datakiln.core.wording import size_text

# The most links that one path may lead through, as on Linux.
MAX_LINKS_FOLLOWED = 40
# A link to a folder repeats what the folder holds, so a few dozen nested ones could stand for billions of members.
MAX_GROWTH_BY_LINKS = 100
GROWTH_ALWAYS_ALLOWED = 100_000

_UNPACK_IT = "Unpack it with a program that you trust, and name that folder as the source."
_EXCLUDE_IT = "Leave it out with `exclude`."


class Member(NamedTuple):
    """A file or a folder of the archive that is to be written."""

    name: str
    """Its path in the archive. A folder's ends in a slash."""
    copies: tuple[ListedRegularFile, ...]
    """Each place where the sources hold this file, all of one size. A folder has none."""


class _MergedFolder:
    """A folder of the merged tree. A name in it stands for a folder, or for all that was listed under that name."""

    def __init__(self, parent: "_MergedFolder | None", first_source: object) -> None:
        self.parent, self.first_source = parent, first_source
        self.children: dict[str, _MergedFolder | tuple[Listed, ...]] = {}


_Node = _MergedFolder | tuple[Listed, ...]


def merge_sources(
    sources: Sequence[Source], patterns: Patterns, free_bytes: float, scratch: Path | None = None
) -> list[Member]:
    """Return the members that `patterns` select, in the order that ffrecord packs a folder, with links followed.

    If the files take more than `free_bytes`, raises `OSError` as soon as that is known.
    `unpack` needs the folder `scratch`.
    """
    tree = _MergedTree(patterns, _SpaceBudget(free_bytes))
    for source in sources:
        listing = list_source(source)
        if scratch and patterns.unpack:
            listing = with_inner_members(listing, patterns, Path(tempfile.mkdtemp(dir=scratch)))
        for listed in listing:
            tree.add(listed)
    # The files are counted again, since links add to them.
    return list(_Selection(tree, patterns, _SpaceBudget(free_bytes)).members_of(tree.root, "", (tree.root,), None))


def list_source(source: Source) -> Iterator[Listed]:
    """Yield what a folder, a zip or a tar holds, without reading the files' contents."""
    if isinstance(source, FolderSource):
        return list_folder(source)
    return list_zip(source.path) if file_format(source.path) == "zip" else list_tar(source.path)


def different_contents(first: Listed, second: Listed) -> DataError:
    """Return the error for one name that stands for two things."""
    other = "occurs twice" if first.source == second.source else f"is also in {first.source}"
    return second.error(f"{other}, with different content", f"Pack each as a dataset of its own, {OR_EXCLUDE}")


class _SpaceBudget:
    """Adds up the sizes of files, and names the first that would not fit on the disk."""

    def __init__(self, free_bytes: float) -> None:
        self._free_bytes, self._used_bytes = free_bytes, 0

    def spend(self, file: ListedRegularFile) -> None:
        self._used_bytes += file.size
        if self._used_bytes > self._free_bytes:
            needed, free = size_text(self._used_bytes), size_text(self._free_bytes)
            problem = f"the members up to {file.name!r} need {needed} of disk, and {free} is free"
            raise OSError(errno.ENOSPC, problem, str(file.source))


class _MergedTree:
    """Everything that the sources list, selected or not, since a selected link may lead to what is left out."""

    def __init__(self, patterns: Patterns, budget: _SpaceBudget) -> None:
        self.root = _MergedFolder(None, None)
        self.count = 0
        self._patterns, self._budget = patterns, budget

    def add(self, listed: Listed) -> None:
        """Put a file, folder or link at its path in the tree, after whatever was listed under that path before."""
        parts = _checked_parts(listed)
        self.count += len(parts)
        if isinstance(listed, ListedFolder):
            self._make_folders(parts, listed)
            return
        folder, path = self._make_folders(parts[:-1], listed), "/".join(parts)
        earlier = folder.children.get(parts[-1], ())
        if isinstance(earlier, _MergedFolder):
            self._refuse_if_selected(path, listed, earlier.first_source)
            return
        if isinstance(listed, ListedHardLink):
            listed = self._hard_link_target(listed)
        elif isinstance(listed, ListedRegularFile) and not earlier and self._patterns.selects(path):
            self._budget.spend(listed)
        folder.children[parts[-1]] = (*earlier, listed)

    def _make_folders(self, parts: Sequence[str], listed: Listed) -> _MergedFolder:
        """Return the folder whose path has these parts, after adding it and those above it if they are new."""
        folder = self.root
        for depth, part in enumerate(parts, start=1):
            child = folder.children.get(part)
            if not isinstance(child, _MergedFolder):
                if child:
                    self._refuse_if_selected("/".join(parts[:depth]), child[0], listed.source)
                child = folder.children[part] = _MergedFolder(folder, listed.source)
            folder = child
        return folder

    def _refuse_if_selected(self, path: str, listed: Listed, other_source: object) -> None:
        """Refuse a file or link that has the name of a folder, unless the patterns leave it out."""
        if self._patterns.selects(path):
            raise listed.error(f"has the name of a folder in {other_source}", "Pack each as a dataset of its own.")

    def _hard_link_target(self, link: ListedHardLink) -> Listed:
        """Return the member that a hard link stands for, or an `Unpackable` if none of that name came before it."""
        node: _Node | None = None if link.target.startswith("/") else self.root
        for part in _parts(link.target):
            node = node.children.get(part) if isinstance(node, _MergedFolder) else None
        if isinstance(node, tuple):
            return node[-1]
        return Unpackable(link.source, link.name, f"is a hard link to {link.target!r}, outside the tar", _EXCLUDE_IT)


class _Selection:
    """Walks the merged tree depth first, follows its links, and yields the members that the patterns select."""

    def __init__(self, tree: _MergedTree, patterns: Patterns, budget: _SpaceBudget) -> None:
        self._patterns, self._budget = patterns, budget
        self._visits_left = GROWTH_ALWAYS_ALLOWED + MAX_GROWTH_BY_LINKS * tree.count

    def members_of(
        self, folder: _MergedFolder, prefix: str, ancestors: tuple[_MergedFolder, ...], link: Listed | None
    ) -> Iterator[Member]:
        """Yield what `folder` holds, under the path `prefix`. `link` is the last link that led there, if any did."""
        self._visits_left -= len(folder.children)
        if link and self._visits_left < 0:
            raise link.error(f"is one of links that multiply the members over {MAX_GROWTH_BY_LINKS} times", _EXCLUDE_IT)
        if link and folder in ancestors[:-1]:
            raise link.error("is a link loop: it leads to a folder that holds it", _EXCLUDE_IT)
        if link and len(ancestors) > MAX_DEPTH + 1:
            raise link.error(f"is a link that leads more than {MAX_DEPTH} folders deep", _EXCLUDE_IT)
        for name, child in sorted(folder.children.items()):
            path, target = prefix + name, _follow(child, folder, [])
            if isinstance(target, _MergedFolder):
                if not self._patterns.excludes(f"{path}/"):
                    via = child[0] if isinstance(child, tuple) else link
                    inside = list(self.members_of(target, f"{path}/", (*ancestors, target), via))
                    if inside or self._patterns.selects(f"{path}/"):
                        yield Member(f"{path}/", ())
                        yield from inside
            elif self._patterns.selects(path):
                copies = _checked_copies(target)
                self._budget.spend(copies[0])
                yield Member(path, copies)


def _follow(node: _Node, folder: _MergedFolder, followed: list[ListedSymlink]) -> _Node:
    """Return what `node`, which lies in `folder`, leads to if it is a link. A bad link leads to an `Unpackable`.

    `followed` collects the links that were followed for this one path.
    """
    if isinstance(node, _MergedFolder) or not isinstance(link := node[0], ListedSymlink):
        return node
    if not all(isinstance(other, ListedSymlink) and other.target == link.target for other in node):
        return node
    followed.append(link)
    if len(followed) > MAX_LINKS_FOLLOWED:
        return _bad_link(followed[0], "a link loop")
    if link.target.startswith("/"):
        return _bad_link(link, "a link that leaves the tree")
    place: _Node = folder
    for part in _parts(link.target):
        if not isinstance(place, _MergedFolder):
            return place if isinstance(place[0], Unpackable) else _bad_link(link, "a broken link")
        step = place.parent if part == ".." else place.children.get(part)
        if step is None:
            return _bad_link(link, "a link that leaves the tree" if part == ".." else "a broken link")
        place = _follow(step, place, followed)
    return place


def _bad_link(link: ListedSymlink, what: str) -> tuple[Unpackable]:
    return (Unpackable(link.source, link.name, f"is {what}, to {link.target!r}", _EXCLUDE_IT),)


def _checked_copies(listings: tuple[Listed, ...]) -> tuple[ListedRegularFile, ...]:
    """Return the files listed under one name, if they are of one size. Their contents are compared when copied."""
    for listed in listings:
        if isinstance(listed, Unpackable):
            raise listed.error(listed.problem, listed.remedy)
    files = tuple(listed for listed in listings if isinstance(listed, ListedRegularFile))
    for other in listings[1:]:
        if len(files) < len(listings) or (isinstance(other, ListedRegularFile) and other.size != files[0].size):
            raise different_contents(listings[0], other)
    return files


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _checked_parts(listed: Listed) -> list[str]:
    """Return the parts of a member's name, which must be a path inside the tree."""
    parts, is_folder = _parts(listed.name), isinstance(listed, ListedFolder)
    # Some programs list the root itself as "/", which does no harm.
    if (parts and listed.name.startswith("/")) or (listed.name[1:3] == ":/" and listed.source.is_file()):
        raise listed.error("has an absolute name", _UNPACK_IT)
    if ".." in parts:
        raise listed.error("has `..` in its name, which could lead outside the tree", _UNPACK_IT)
    if "\0" in listed.name or not (parts or is_folder):
        raise listed.error("has a name that no file can have", _UNPACK_IT)
    if len(parts if is_folder else parts[:-1]) > MAX_DEPTH:
        raise listed.error(f"lies more than {MAX_DEPTH} folders deep", _UNPACK_IT)
    return parts
