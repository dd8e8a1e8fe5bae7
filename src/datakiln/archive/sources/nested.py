"""Lists the members of zips and tars that are themselves members, for the setting `unpack`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from datakiln.archive.sources.find import file_format
from datakiln.archive.sources.listing import Listed, ListedFolder, ListedHardLink, ListedRegularFile
from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.sources.tars import list_tar
from datakiln.archive.sources.zips import list_zip
from datakiln.core.disk import require_space

_SUFFIX = re.compile(r"(?<=[^/])\.(zip|tgz|tbz2|txz|tar(\.\w+)?)$", re.IGNORECASE)


def with_inner_members(listing: Iterable[Listed], patterns: Patterns, scratch: Path) -> Iterator[Listed]:
    """Yield a listing in which each member that `unpack` matches is a folder of its name, less the suffix.

    Those members are copied into the folder `scratch`, where they must stay until their own have been read.
    """
    inner = []
    for listed in listing:
        if isinstance(listed, ListedRegularFile) and patterns.unpacks(listed.name.removeprefix("./")):
            inner.append(listed)
        else:
            yield listed
    if not inner:
        return
    require_space(scratch, sum(file.size for file in inner))
    with inner[0].open_source() as opened:
        for number, file in enumerate(sorted(inner, key=lambda file: file.position)):
            copy = scratch / str(number) / Path(file.name).name
            copy.parent.mkdir()
            with copy.open("xb") as stream:
                stream.writelines(file.chunks(opened))
            if (packing := file_format(copy)) is None:
                raise file.error("is no zip or tar", "Narrow `unpack`.")
            folder = _SUFFIX.sub("", file.name)
            yield ListedFolder(file.source, folder)
            for listed in list_zip(copy) if packing == "zip" else list_tar(copy):
                listed.name = f"{folder}/{listed.name}"
                if isinstance(listed, ListedHardLink):
                    listed.target = f"{folder}/{listed.target}"
                yield listed
