"""Writing a glob for files that a shell has already expanded."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path


def glob_for(paths: Sequence[Path]) -> Path | None:
    """Return an absolute glob that matches these paths and no others, if a simple one does."""
    wanted = {os.path.abspath(path) for path in paths}
    split = [Path(path).parts for path in wanted]
    if len({len(parts) for parts in split}) != 1:
        return None
    levels = [sorted(set(names)) for names in zip(*split, strict=True)]
    for spell in (_by_suffix, _by_shared_words, _by_shared_letters):
        pattern = Path(*(glob.escape(names[0]) if len(names) == 1 else spell(names) for names in levels))
        if set(glob.glob(str(pattern))) == wanted:
            return pattern
    return None


def _by_suffix(names: Sequence[str]) -> str:
    """Return `*.nc` for names that all end in `.nc`, and `*` where their suffixes differ."""
    suffixes = {Path(name).suffix for name in names}
    return "*" + glob.escape(suffixes.pop()) if len(suffixes) == 1 else "*"


def _by_shared_words(names: Sequence[str]) -> str:
    """Return `sst_*.nc` for `sst_2001.nc` and `sst_2002.nc`, so that a later year matches too."""
    start, end = shared_ends(names)
    return f"{glob.escape(start.rstrip('0123456789'))}*{glob.escape(end.lstrip('0123456789'))}"


def _by_shared_letters(names: Sequence[str]) -> str:
    """Return `sst_200*.nc` for `sst_2001.nc` and `sst_2002.nc`."""
    return "*".join(map(glob.escape, shared_ends(names)))


def shared_ends(names: Sequence[str]) -> tuple[str, str]:
    """Return the start and the end that all names have, which do not overlap in any of them."""
    start = _shared_start(names)
    return start, _shared_start([name[len(start) :][::-1] for name in names])[::-1]


def _shared_start(texts: Sequence[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071 (characters are meant, not folders)
