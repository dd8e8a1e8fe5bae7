"""Which files on a server a URL stands for, with its wildcards and dates."""

import glob
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from datakiln.core.addresses import Url
from datakiln.core.errors import DataError
from datakiln.core.file_habits import FileHabits
from datakiln.core.keys import key_of
from datakiln.core.server import Access, Place, Server, Status, endpoint_in
from datakiln.core.sources import as_plain_glob, date_in, date_parts_in, dates_for, with_date
from datakiln.core.threads import ordered_map
from datakiln.pipeline.fetch.mirror import DOWNLOADS_AT_ONCE, RemoteFile

MOST_FOLDERS_DEEP = 32
MOST_CHUNKS_LISTED = 20_000
"""A larger Zarr store counts as changed only when its metadata is written again, as listing it would take minutes."""

_ZARR_METADATA = (".zmetadata", "zarr.json", ".zgroup")
_Found = tuple[Place, Status | None]


@dataclass(frozen=True)
class RemoteFiles:
    """The files of one URL of the config. It holds no secret, so a job file may hold it."""

    access: Access
    local_root: Path
    """Where the mirror keeps this host's files. It has the placeholders of the URL's query."""
    parts: tuple[str, ...]
    dates: tuple[dict[str, int], ...]
    """What the placeholders take, if that is known."""
    index_suffixes: tuple[str, ...]
    reads_zarr: bool

    @classmethod
    def of(cls, url: Url, options: Mapping[str, Any], habits: FileHabits, times: Iterable[datetime]) -> Self:
        """Return the files of a URL whose placeholders take these times."""
        in_query = "".join(f"{{{part}}}-" for part in date_parts_in(url.query))
        root = Path(url.protocol, _local_name(endpoint_in(options)), _local_name(url.host), in_query + url.query_key)
        dates = dates_for(f"{url.path}?{url.query}", times)
        parts = tuple(filter(None, url.path.split("/")))
        return cls(Access.grant(url, options), root, parts, dates, habits.index_suffixes, habits.reads_remote_zarr)

    @property
    def local_pattern(self) -> Path:
        """The pattern of the copies, below the mirror's `files`."""
        return self._local(self.parts, {})

    def listed(self, *, has_copies: bool) -> list[RemoteFile]:
        """Ask the server what it has.

        Nothing at all is an error, unless the files were downloaded and have gone since.
        """
        server = Server(self.access)
        if server.is_http and not self.dates and date_parts_in(f"{self.local_pattern}"):
            raise DataError(
                f"{server.url}: nothing says which dates to ask the server for.\nName the files with `*`, or list them."
            )

        def places_on(date: dict[str, int]) -> list[tuple[_Found, dict[str, int]]]:
            start = Place((), with_date(server.url.query, date))
            return [(found, date) for found in _matching(server, start, [with_date(part, date) for part in self.parts])]

        # Only HTTP cannot be relied on to list, so there each date is asked for by name.
        dated = ordered_map(places_on, self.dates if server.is_http and self.dates else [{}], DOWNLOADS_AT_ONCE)
        wanted = {date_key(date) for date in self.dates}
        matches = {
            (self._with_companions(*found), date_key(date)): date
            for places in dated
            for found, date in places
            if server.is_http
            or not wanted
            or date_key(date_in("/".join(self.parts), "/".join(found[0].parts)) or {}) in wanted
        }
        nested = ordered_map(
            lambda match: self._files_at(server, *match[0], matches[match]), matches, DOWNLOADS_AT_ONCE
        )
        files = [file for own in nested for file in own]
        # A page without the links that a glob looks for may be a login page, and says nothing of what has gone.
        if not files and (not has_copies or (server.is_http and glob.has_magic("/".join(self.parts)))):
            dates = " for the dates of `splits`" * bool(self.dates)
            raise DataError(
                f"{server.url}: the server has no such file{dates}, or does not list it without a login.\n"
                "Correct the URL."
            )
        return files

    def _with_companions(self, place: Place, status: Status | None) -> _Found:
        if place.name.endswith(self.index_suffixes):
            return place._replace(parts=place.parts[:-1]), Status(is_folder=True)
        return place, status

    def _files_at(self, server: Server, place: Place, status: Status | None, date: dict[str, int]) -> list[RemoteFile]:
        """Return the file at a place, or the Zarr store, or all files of the folder."""
        is_named_zarr = self.reads_zarr and place.name.endswith(".zarr")
        status = status if status or is_named_zarr else server.status(place)
        is_file = status is not None and not status.is_folder
        if self.reads_zarr and not is_file and (status or not date) and (version := _zarr_version(server, place)):
            found = {place: Status(is_folder=True, version=version)}
        elif status is None:
            found = {}
        else:
            found = {place: status} if is_file else _files_under(server, place)
        return [RemoteFile(self.access, server, *file, self._local(file[0].parts, date)) for file in found.items()]

    def _local(self, parts: Sequence[str], date: dict[str, int]) -> Path:
        names = map(unquote if self.local_root.parts[0].startswith("http") else str, parts)
        return Path(with_date(str(self.local_root), date), *map(_local_name, names))


def date_key(date: Mapping[str, int]) -> tuple[tuple[str, int], ...]:
    """Return a date in a form that a set can hold."""
    return tuple(sorted(date.items()))


def _local_name(name: str) -> str:
    """Return a name that leads nowhere but into its folder, whatever a server calls a file."""
    return "%2E%2E" if name == ".." else name.replace("/", "%2F").replace("\0", "%00")


def _matching(server: Server, place: Place, patterns: Sequence[str], status: Status | None = None) -> Iterator[_Found]:
    """Yield the places below `place` that may match the patterns, one for each folder.

    Literal names are not checked.
    """
    if not patterns:
        yield place, status
        return
    pattern, rest = as_plain_glob(patterns[0]), patterns[1:]
    if not glob.has_magic(pattern):
        yield from _matching(server, place.child(pattern), rest)
        return
    if pattern == "**":
        yield from _matching(server, place, rest, Status(is_folder=True))
    for name, own in _children(server, place).items():
        child, is_folder = place.child(name), bool(own and own.is_folder)
        if pattern == "**" and is_folder and rest:
            yield from _matching(server, child, patterns)
        elif (
            pattern != "**"
            and (is_folder or not rest)
            and not name.startswith(".")
            and fnmatchcase(unquote(name) if server.is_http else name, pattern)
        ):
            yield from _matching(server, child, rest, own)


def _children(server: Server, place: Place) -> dict[str, Status | None]:
    if len(place.parts) > MOST_FOLDERS_DEEP:
        raise DataError(
            f"{server.name_of(place)} lies over {MOST_FOLDERS_DEEP} folders deep.\nName the files with a narrower glob."
        )
    return server.children(place)


def _files_under(server: Server, folder: Place) -> dict[Place, Status]:
    def files_at(child: tuple[str, Status | None]) -> dict[Place, Status]:
        place = folder.child(child[0])
        status = child[1] or server.status(place)
        return {} if status is None else _files_under(server, place) if status.is_folder else {place: status}

    children = _children(server, folder)
    threads = DOWNLOADS_AT_ONCE if list(children.values()).count(None) > 1 else 1
    return {
        place: status for files in ordered_map(files_at, children.items(), threads) for place, status in files.items()
    }


def _zarr_version(server: Server, store: Place) -> str | None:
    """Return a key that changes when a Zarr store does, or None if the place is no store."""
    places = list(map(store.child, _ZARR_METADATA))
    statuses = list(ordered_map(server.status, places, len(places)))
    if not any(statuses):
        return None
    metadata = server.content(next(place for place, status in zip(places, statuses, strict=True) if status)) or b""
    is_listed = not server.is_http and _chunks_in(metadata) <= MOST_CHUNKS_LISTED
    files = sorted((place.parts, status) for place, status in _files_under(server, store).items()) if is_listed else ()
    return key_of(statuses=statuses, metadata=metadata.hex(), files=files)


def _chunks_in(metadata: bytes) -> float:
    """Return how many chunks a store's consolidated metadata tells of, in either version of the format."""
    try:
        content = json.loads(metadata)
        arrays = (content.get("consolidated_metadata") or content).get("metadata", {}).values()
        shapes = [
            (array["shape"], array.get("chunks") or array["chunk_grid"]["configuration"]["chunk_shape"])
            for array in arrays
            if "shape" in array
        ]
        return sum(math.prod(math.ceil(size / chunk) for size, chunk in zip(*pair, strict=True)) for pair in shapes)
    except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError):
        return math.inf  # Opening the store will say what is wrong with it.
