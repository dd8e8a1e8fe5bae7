"""A dataset's sources as this machine has them, and what must be downloaded or unpacked first."""

import glob
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from datakiln.core.addresses import Address, ChosenMembers, Url
from datakiln.core.errors import DataError
from datakiln.core.settings import DatasetSettings, Settings
from datakiln.core.sources import as_plain_glob, date_parts_in, dates_for, with_date
from datakiln.core.wording import counted, size_text
from datakiln.pipeline.fetch.mirror import Mirror, RemoteFile
from datakiln.pipeline.fetch.remote_files import RemoteFiles
from datakiln.pipeline.fetch.unpacking import Unpacking
from datakiln.pipeline.kinds import planner

SOURCE_KEYS = ("source", "path")
"""The settings whose paths may be zips, or the outputs of a user's rule. Any other may still be a URL."""

S = TypeVar("S", bound=Settings)
Replacing = Callable[[Address, Settings, Mapping[str, Any]], Sequence[Address]]
"""Given an address, the settings that hold it and its `storage_options`, returns what to put in its place."""


@dataclass(frozen=True)
class Fetch:
    """The way from one address to files that a planner can read."""

    remote: RemoteFiles | None
    unpacking: Unpacking

    @classmethod
    def of(
        cls,
        address: Address,
        output_dir: Path,
        kind: str,
        options: Mapping[str, Any],
        times: Callable[[], Sequence[datetime]] = tuple,
    ) -> Self:
        """`times` returns those that the placeholders of a URL take."""
        members, place = (address.members, address.archives) if isinstance(address, ChosenMembers) else (None, address)
        if not isinstance(place, Url):
            return cls(None, Unpacking(output_dir, place, members, kind))
        remote = RemoteFiles.of(
            place, options, planner(kind).FILES, times() if date_parts_in(place.with_secrets) else ()
        )
        root, is_literal = str(Mirror(output_dir).files), not glob.has_magic(as_plain_glob(str(remote.local_pattern)))
        return cls(
            remote,
            Unpacking(output_dir, Path(root if is_literal else glob.escape(root), remote.local_pattern), members, kind),
        )

    @property
    def needed_copies(self) -> list[Path]:
        """The files and folders on this machine that the address stands for."""
        suffixes = self.remote.index_suffixes if self.remote else ()
        return [
            Path(path).parent if path.lower().endswith(suffixes) else Path(path)
            for path in self.unpacking.matches.values()
        ]

    def to_download(self) -> list[RemoteFile]:
        """Ask the server which files the store lacks."""
        if self.remote is None:
            return []
        mirror = Mirror(self.unpacking.output_dir)
        return [file for file in self.remote.listed(has_copies=bool(self.unpacking.matches)) if not mirror.has(file)]


def run_fetches(fetches: Sequence[Fetch]) -> None:
    """Download and unpack all that is lacking."""
    if files := [file for fetch in fetches for file in fetch.to_download()]:
        Mirror(fetches[0].unpacking.output_dir).download(files)
    for fetch in fetches:
        replace(fetch.unpacking).run()  # A copy looks at the files anew.


class DatasetSources:
    """The addresses in one dataset's settings. What it sees of files, it looks at once."""

    def __init__(self, output_dir: Path, settings: DatasetSettings) -> None:
        self._settings, self._habits = settings, planner(settings.kind).FILES
        self._fetches: dict[tuple[Address, int], Fetch] = {}
        self._holders: dict[Path, Settings] = {}

        def note(address: Address, holder: Settings, options: Mapping[str, Any]) -> Sequence[Address]:
            fetch = Fetch.of(
                address, output_dir, settings.kind, options, lambda: self._habits.dates_needed(settings, holder)
            )
            self._fetches[address, id(holder)] = fetch
            if fetch.remote is None:
                self._holders[fetch.unpacking.pattern] = holder
            return [address]

        _replaced(settings, note, {})

    @property
    def fetches(self) -> list[Fetch]:
        """Each address's, without what has been seen of its files."""
        return [replace(fetch, unpacking=replace(fetch.unpacking)) for fetch in self._fetches.values()]

    @cached_property
    def pending(self) -> str:
        """What a run must do before the dataset can be planned, such as "download 2 files (3.0 MB)".

        It asks the servers.
        """
        files = [file for fetch in self._fetches.values() for file in fetch.to_download()]
        if downloads := [file.status.size or 0 for file in files if not file.status.is_folder]:
            return f"download {counted(len(downloads), 'file')} ({size_text(sum(downloads))})"
        if files:
            return f"read {files[0].server.name_of(files[0].place)}, which is new or has changed"
        stale = (fetch.unpacking.pattern for fetch in self._fetches.values() if not fetch.unpacking.is_current)
        return next((f"unpack {pattern}" for pattern in stale), "")

    @property
    def is_fetched(self) -> bool:
        """Whether it can be planned as things are, whatever its servers may have that is newer."""
        return all(
            fetch.unpacking.is_current and (fetch.unpacking.matches or not fetch.remote)
            for fetch in self._fetches.values()
        )

    @property
    def lacks_files(self) -> bool:
        """Whether one of its paths on this machine matches nothing."""
        return any(not fetch.remote and not fetch.unpacking.matches for fetch in self._fetches.values())

    def made_by_rules(self, has_rule: Callable[[str], bool]) -> Iterator[str]:
        """Yield the files that a rule of the user's makes. Placeholders take the dates that the dataset needs."""
        for pattern, holder in self._holders.items():
            some = with_date(str(pattern), {"year": 2000, "month": 1, "day": 1, "hour": 0})
            if not glob.has_magic(some) and has_rule(some):
                dates = dates_for(str(pattern), self._habits.dates_needed(self._settings, holder))
                yield from (with_date(str(pattern), date) for date in dates or [{}])

    def local_settings(self) -> DatasetSettings:
        """Return the settings with paths on this machine in place of each URL and zip. No server is asked."""

        def local(address: Address, holder: Settings, _: object) -> Sequence[Address]:
            fetch = self._fetches[address, id(holder)]
            if fetch.remote and not fetch.unpacking.matches:
                raise DataError(f"{address} is not downloaded yet.\nRun `snakemake`.")
            return fetch.unpacking.patterns()

        return _replaced(self._settings, local, {})


def _replaced(settings: S, change: Replacing, options: Mapping[str, Any]) -> S:
    """Return the settings with each address changed, however deep it lies. Inner `storage_options` win."""
    options = getattr(settings, "storage_options", None) or options

    def visit(key: str, value: Any) -> Any:
        def is_address(item: object) -> bool:
            return isinstance(item, Url | ChosenMembers) or (isinstance(item, Path) and key in SOURCE_KEYS)

        if is_address(value):
            first, *others = change(value, settings, options)
            return (first, *others) if others else first
        if isinstance(value, tuple):
            return tuple(
                new
                for item in value
                for new in (change(item, settings, options) if is_address(item) else [visit(key, item)])
            )
        if isinstance(value, dict):
            return {name: visit(key, item) for name, item in value.items()}
        return _replaced(value, change, options) if isinstance(value, Settings) else value

    return settings.model_copy(update={key: new for key, value in settings if (new := visit(key, value)) != value})
