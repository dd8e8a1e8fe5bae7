"""`datakiln verify`: check a result, or a file with checksums of its own, byte for byte."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from datakiln.core.disk import checksum
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, FileRecord, read_manifest
from datakiln.core.wording import counted, size_text
from datakiln.pipeline.kinds import KINDS, inspector

FILES_AT_ONCE = 4


def verify_path(path: Path) -> str:
    """Say what was found whole, or raise `DataError` with the damage and its remedy."""
    path.stat()  # For a path that is absent or closed, this raises the error that names it.
    if path.is_dir():
        return _verify_result(path, read_manifest(path).files)
    if (path.parent / MANIFEST).exists() and path.name in (files := read_manifest(path.parent).files):
        return _verify_result(path.parent, {path.name: files[path.name]})
    for kind in KINDS:
        if checked := inspector(kind).verify(path):
            return checked
    raise DataError(f"{path} has no checksums to verify.\nName a result folder, an .ffr file or a TFRecord file.")


def _verify_result(folder: Path, files: dict[str, FileRecord]) -> str:
    with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
        damage = list(filter(None, pool.map(_damage, [folder / name for name in files], files.values())))
    if damage:
        raise DataError(
            "\n".join(damage) + "\nTo rebuild, delete each file named here and run `snakemake` again. "
            "If the dataset is frozen, restore the file from a backup instead."
        )
    size = sum(file.size for file in files.values())
    return f"{folder}: {counted(len(files), 'file')}, {size_text(size)}, all as the manifest says."


def _damage(path: Path, expected: FileRecord) -> str | None:
    """Return a sentence on what is wrong with a published file, or None if it is as the manifest says."""
    if not path.is_file():
        return f"{path} is missing."
    size = path.stat().st_size
    if size != expected.size:
        return (
            f"{path} {'is cut short' if size < expected.size else 'has grown'}: {size:,} bytes, not {expected.size:,}."
        )
    return None if checksum(path) == expected.xxh3_64 else f"{path} is damaged: its checksum is not the manifest's."
