"""Ways to make zips and tars with the standard library, and to pack them with datakiln."""

import io
import tarfile
import warnings
import zipfile

from datakiln.archive import PackedFolder


def make_zip(path, members, compression=zipfile.ZIP_DEFLATED):
    """`members` are pairs of a name or a `ZipInfo`, and bytes."""
    with zipfile.ZipFile(path, "w", compression) as zipped, warnings.catch_warnings(action="ignore"):
        for name, content in members:
            zipped.writestr(name, content)
    return path


def make_tar(path, members, **options):
    """`members` are pairs of a name and bytes, or what `special` returns. The suffix chooses the compression."""
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}", **options) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
            else:
                info = tarfile.TarInfo(member[0])
                info.size = len(member[1])
                tar.addfile(info, io.BytesIO(member[1]))
    return path


def special(name, target="", kind=tarfile.SYMTYPE):
    """A member of a tar that has no content: by default, a symbolic link."""
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def build(project, source, **settings):
    """Build the dataset `packed`, and return the path of its archive."""
    project.configure(packed={"kind": "archive", "source": source, **settings})
    project.build()
    return project.results / "packed" / "packed.ffr"


def files_in(archive):
    with PackedFolder(archive) as folder:
        return {name: folder.read_one(name).tobytes() for name in folder.list(list_dir=False, recursive=True)}
