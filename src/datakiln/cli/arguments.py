"""The sources that `init` and `inspect` are given, as files on this machine, and the way back to their addresses."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datakiln.cli.scientific_files import kind_packed_in
from datakiln.core.addresses import Address, ChosenMembers, Url, address_in
from datakiln.core.errors import DataError
from datakiln.core.sources import as_plain_glob, below_fixed_folders, date_parts_in
from datakiln.pipeline.fetch.mirror import Mirror
from datakiln.pipeline.fetch.sources import Fetch
from datakiln.pipeline.fetch.unpacking import Unpacking
from datakiln.pipeline.kinds import planner


@dataclass(frozen=True)
class _Argument:
    address: Address
    fetch: Fetch
    patterns: list[Path]
    """What the kinds are shown."""


class Arguments:
    """Downloads and unpacks what the arguments need into the store of `output_dir`, where a run finds it."""

    def __init__(
        self, texts: Sequence[str], output_dir: Path, options: Mapping[str, Any], most_bytes: float = float("inf")
    ) -> None:
        """Of a URL with many files, just the first are downloaded if all would pass `most_bytes`."""
        self._mirror, self._options, self._most_bytes = Mirror(output_dir.absolute()), options, most_bytes
        self._arguments = list(map(self._fetched, texts))
        self.paths = [pattern for argument in self._arguments for pattern in argument.patterns]

    def addresses_of(self, path: Path) -> list[Address]:
        """Return what a config must say for a path or a pattern that a kind proposes."""
        for argument in self._arguments:
            unpacking = argument.fetch.unpacking
            if path.is_relative_to(unpacking.files) and argument.patterns != [path]:
                parts, depth = (
                    path.relative_to(unpacking.files).parts,
                    below_fixed_folders(unpacking.pattern).count("/") + 1,
                )
                outer = Path(*unpacking.pattern.parts[:-depth], *parts[:depth])
                return [ChosenMembers("/".join(parts[depth:]), archive) for archive in self._urls_of(outer)]
            if path.is_relative_to(unpacking.files):
                return [argument.address]
        return list(self._urls_of(path))

    def _urls_of(self, path: Path) -> list[Path | Url]:
        named: dict[str, Url] = {}
        for argument in self._arguments:
            url = argument.address.archives if isinstance(argument.address, ChosenMembers) else argument.address
            if isinstance(url, Url):
                named[str(argument.fetch.unpacking.pattern)] = url
        # Files that were named one by one stay so, since their server may not list them.
        matches = [str(path)] if str(path) in named or not named else sorted(glob.glob(as_plain_glob(str(path))))
        if matches and set(matches) <= named.keys() and not date_parts_in(str(path)):
            return [named[match] for match in matches]
        for pattern, url in named.items():
            root = Path(*Path(pattern).parts[: len(Path(pattern).parts) - len(Path(url.path).parts)])
            if path.is_relative_to(root):
                return [replace(url, path=str(path.relative_to(root)))]
        return [path]

    def _fetched(self, text: str) -> _Argument:
        try:
            address = address_in(text)
        except ValueError as error:
            raise DataError(f"{error}.") from None
        kind = "mesh" if str(address).lower().endswith(planner("mesh").FILES.index_suffixes) else "grid"
        fetch = Fetch.of(address, self._mirror.output_dir, kind, self._options)
        files, size = [], 0
        for file in sorted(fetch.to_download(), key=lambda file: file.local):
            if size <= self._most_bytes:
                files.append(file)
                size += file.status.size or 0
        if files:
            self._mirror.download(files)
        pattern, members = fetch.unpacking.pattern, fetch.unpacking.members
        first = next(iter(Unpacking(self._mirror.output_dir, pattern, None, kind).matches.values()), None)
        packed_kind = kind_packed_in(Path(first)) if first and os.path.isfile(first) else None
        if not packed_kind and members is None:
            return _Argument(address, fetch, [pattern])
        # Runs are looked for in the whole folder, beside their tables. That is what the kind `records` unpacks.
        is_whole = packed_kind == "mesh" and not re.fullmatch(planner("records").FILES.stays_packed, str(first))
        unpacking = Unpacking(
            self._mirror.output_dir, pattern, members, "records" if is_whole else packed_kind or "archive"
        )
        unpacking.run()
        return _Argument(address, replace(fetch, unpacking=unpacking), unpacking.patterns())
