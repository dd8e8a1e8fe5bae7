"""The store's copy of what the zips, tars and `.gz` files of a pattern hold.

<output_dir>/.store/.unpacked/<key>/
    files/<match>/   the members of each match of the pattern, or a link to a match that is not packed
    contents.json    the state of each match when it was unpacked, and patterns for what it stands for
"""

import glob
import json
import os
import re
import shutil
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from pathlib import Path

from datakiln.archive.sources.find import file_format
from datakiln.core.cache import read_cached, write_cached
from datakiln.core.disk import write_json
from datakiln.core.errors import DataError
from datakiln.core.file_habits import FileHabits
from datakiln.core.keys import key_of
from datakiln.core.locations import STORE, UNPACKED
from datakiln.core.progress import Progress
from datakiln.core.sources import Source, as_plain_glob, below_fixed_folders
from datakiln.core.wording import size_text
from datakiln.pipeline.kinds import planner

MOST_GROWTH = 500
"""An archive may unpack to so many times its size, and to `GROWTH_ALWAYS_ALLOWED` bytes more."""
GROWTH_ALWAYS_ALLOWED = 1 << 28

_ZARR_METADATA = re.compile(r"([^/]+/)?(zarr\.json|\.zgroup|\.zarray)")
_CLUTTER = ("__MACOSX/", "._*", ".DS_Store")


@dataclass(frozen=True)
class Unpacking:
    """One pattern of files on this machine, some of which may be packed."""

    output_dir: Path
    pattern: Path
    members: str | None
    """The pattern that `zip://` gives. Without one, the kind says what an archive stands for."""
    kind: str

    @property
    def folder(self) -> Path:
        key = key_of(pattern=os.path.abspath(self.pattern), members=self.members, kind=self.kind)
        return self.output_dir / STORE / UNPACKED / key

    @cached_property
    def matches(self) -> dict[str, str]:
        """The path of each match, by its part below the pattern's fixed folders."""
        paths = (
            [str(self.pattern)]
            if self.pattern.exists()
            else sorted(glob.glob(as_plain_glob(str(self.pattern)), recursive=True))
        )
        fixed = len(self.pattern.parts) - len(Path(below_fixed_folders(self.pattern)).parts)
        return {"/".join(Path(path).parts[fixed:]): path for path in paths}

    @cached_property
    def packed(self) -> set[str]:
        """The matches that are to be unpacked. A file's first bytes tell, and are read only when it is new."""
        stays_packed = re.compile(self._habits.stays_packed, re.IGNORECASE | re.DOTALL)
        candidates = [name for name in self.matches if self.members is not None or not stays_packed.fullmatch(name)]
        cache = self.folder.with_suffix(".known")
        known = read_cached(cache) or {}
        current = {}
        for name in candidates:
            state = (name, *self._states[name])
            current[state] = known[state] if state in known else is_packed(Path(self.matches[name]))
        if current != known and any(self._states[name][0] for name in candidates):
            write_cached(cache, current)
        return {str(state[0]) for state in current if current[state]}

    @property
    def is_current(self) -> bool:
        """Whether `patterns` stand for the files as they are now."""
        noted = self._noted()
        return not self.packed or (
            {name: state for name, (state, _) in noted.items()} == self._states
            and all(self.files.joinpath(name).exists() for name in noted)
        )

    def patterns(self) -> list[Path]:
        """Return the patterns that a planner is given in place of this one."""
        if not self.packed:
            if self.members is not None and self.matches:
                raise DataError(
                    f"{self.pattern} is no zip or tar.\n"
                    f"Remove `zip://{self.members}::` from its path, or download it again."
                )
            return [self.pattern]
        if not self.is_current:
            raise DataError(f"{self.pattern} is not unpacked yet.\nRun `snakemake`.")
        tail = below_fixed_folders(self.pattern)
        start = Path(glob.escape(str(self.files)), glob.escape(tail) if self.pattern.exists() else tail)
        patterns = [
            start / inside for inside in dict.fromkeys(inside for _, own in self._noted().values() for inside in own)
        ]
        # One folder is named as it is, since some kinds read a folder and not a pattern of one.
        only = glob.glob(str(patterns[0])) if len(patterns) == 1 and self.pattern.exists() else []
        return [Path(only[0])] if len(only) == 1 and os.path.isdir(only[0]) else patterns

    def run(self) -> None:
        """Unpack each match that is new or has changed, and drop those that are gone."""
        if self.is_current:
            return
        noted = {
            name: note
            for name, note in self._noted().items()
            if note[0] == self._states.get(name) and self.files.joinpath(name).exists()
        }
        stale = self._noted().keys() - noted.keys()
        for name in sorted({*stale, *self.matches} - noted.keys()):
            write_json(self.folder / "contents.json", noted, indent=None)
            shutil.rmtree(self.files / name, ignore_errors=True)
            if name in self.matches:
                noted[name] = self._states[name], self._unpack(name)
        write_json(self.folder / "contents.json", noted, indent=None)

    def _unpack(self, name: str) -> list[str]:
        """Make one match's folder, whole or not at all, and return patterns for what it stands for."""
        path, draft = Path(self.matches[name]), self.folder / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        if name not in self.packed:
            (draft / path.name).symlink_to(path.absolute())
        else:
            _unpack_into(draft, path, self._chosen_folders)
        inside = [self.members] if self.members is not None else list(self._habits.inside(draft))
        if not any(
            glob.glob(f"{glob.escape(str(draft))}/{as_plain_glob(pattern)}", recursive=True) for pattern in inside
        ):
            raise DataError(
                f"{path} holds "
                f"{f'no `{self.members}`' if self.members else f'nothing that `kind: {self.kind}` reads'}.\n"
                f"`datakiln inspect` shows what it holds. Choose members as in `zip://data/*.nc::{path.name}`."
            )
        (self.files / name).parent.mkdir(parents=True, exist_ok=True)
        draft.rename(self.files / name)
        return inside

    @property
    def _chosen_folders(self) -> list[str]:
        """Patterns for the first parts of the names of the members that are needed."""
        parts = as_plain_glob(self.members or "**").split("/")
        parts = parts[:-1] if parts[-1].lower().endswith(self._habits.index_suffixes) else parts
        return parts[: parts.index("**")] if "**" in parts else parts

    @property
    def _habits(self) -> FileHabits:
        return planner(self.kind).FILES

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @cached_property
    def _states(self) -> dict[str, list[int]]:
        states = {}
        for name, path in self.matches.items():
            status = os.stat(path) if os.path.isfile(path) else None
            states[name] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns] if status else [0]
        return states

    def _noted(self) -> dict[str, tuple[list[int], list[str]]]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder / "contents.json").read_bytes()))
        return {}


def is_packed(path: Path) -> bool:
    """Return whether a file is a zip, a tar or compressed. A zipped Zarr store is read as it is."""
    if (packing := file_format(path)) == "zip":
        with path.open("rb") as file, suppress(zipfile.BadZipFile):
            if file.read(4) != b"PK\3\4":  # A table's first column may be called `PK`.
                return zipfile.is_zipfile(path)
            names = [name for name in zipfile.ZipFile(file).namelist() if not name.startswith("__MACOSX/")]
            stores = [name.rpartition("/")[0] for name in names if _ZARR_METADATA.fullmatch(name)]
            return not stores or not all(name.startswith(min(stores, key=len)) for name in names)
    return packing is not None


def _unpack_into(folder: Path, path: Path, chosen: list[str]) -> None:
    """Write an archive's files as plain ones. The archive kind's listing has checked their names and followed links."""
    from datakiln.archive.sources.merge import merge_sources
    from datakiln.archive.sources.patterns import Patterns
    from datakiln.archive.sources.tars import lone_compressed_file

    free, most = shutil.disk_usage(folder).free, GROWTH_ALWAYS_ALLOWED + MOST_GROWTH * path.stat().st_size
    progress, written = Progress(f"unpacking {path.name}:", None), 0

    def check(size: int) -> None:
        if size > most:
            raise DataError(
                f"{path} unpacks to over {size_text(most)}, {MOST_GROWTH} times its size.\n"
                "If you trust it, unpack it yourself."
            )

    def write(name: str, chunks: Iterable[bytes]) -> None:
        nonlocal written
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            for chunk in chunks:
                written += file.write(chunk)
                check(written)
                progress.advance(len(chunk))

    if (content := lone_compressed_file(path)) is not None:
        write(re.sub(r"(?<=.)\.(gz|bz2|xz)$", "", path.name, flags=re.IGNORECASE), content)
        return
    members = merge_sources([Source(path, path.name)], Patterns(exclude=_CLUTTER), free)
    files = [member for member in members if member.copies and all(map(fnmatchcase, member.name.split("/"), chosen))]
    check(sum(member.copies[0].size for member in files))
    if files:
        with files[0].copies[-1].open_source() as opened:
            for file, same in groupby(
                sorted(files, key=lambda member: member.copies[-1].position), lambda member: member.copies[-1]
            ):
                first, *others = (member.name for member in same)
                write(first, file.chunks(opened))
                for other in others:
                    (folder / other).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(folder / first, folder / other)
