"""`manifest.json`: what a result folder holds, and what it was made from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from datakiln.core.errors import DataError, did_you_mean

MANIFEST = "manifest.json"
# The kinds share one sequence of format versions. Each writes the one in its `plan.py`, and reads all before it.
NEWEST_FORMAT_VERSION = 3


class NoManifestError(DataError):
    """The folder is no finished result.

    A result of a later release raises a plain `DataError` instead, since it must be neither read nor replaced.
    """


@dataclass(frozen=True)
class FileRecord:
    """A file's size in bytes, and its XXH3 64-bit checksum in hexadecimal."""

    size: int
    xxh3_64: str


@dataclass(frozen=True)
class Fingerprint:
    """The number and total bytes of a source's files, and a hash of their names and contents."""

    files: int
    size: int
    digest: str


@dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json`. docs/reference/store.md describes each key."""

    dataset: str
    kind: str
    settings: dict[str, Any]
    sources: dict[str, Fingerprint]
    files: dict[str, FileRecord]
    warnings: list[str]
    format_version: int

    def to_json(self) -> dict[str, Any]:
        """Return the file's content, with `format_version` as its first key."""
        return {"format_version": self.format_version, **asdict(self)}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Make a manifest from the file's content. Keys that a later release may have added are passed over."""
        return cls(
            dataset=content["dataset"],
            kind=content["kind"],
            settings=dict(content["settings"]),
            sources={name: Fingerprint(**source) for name, source in content["sources"].items()},
            files={name: FileRecord(**file) for name, file in content["files"].items()},
            warnings=list(content["warnings"]),
            format_version=content.get("format_version", 1),
        )


def check_format_version(path: Path, version: int) -> None:
    """Raise if the file at `path` has a format version that this release cannot read."""
    if version > NEWEST_FORMAT_VERSION:
        raise DataError(
            f"{path} has format version {version}, and this datakiln reads up to {NEWEST_FORMAT_VERSION}. "
            "Upgrade datakiln."
        )


def read_manifest(folder: Path, kind: str | None = None) -> Manifest:
    """Read the manifest of a finished result folder, which must be of `kind` if that is given."""
    path = folder / MANIFEST
    try:
        content = json.loads(path.read_bytes())
        check_format_version(path, content["format_version"])
        manifest = Manifest.from_json(content)
    except DataError:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise NoManifestError(
            f"{folder} holds no {MANIFEST}, so it is not a finished result.\n"
            "Name a dataset's folder, such as results/<name>. If a run was interrupted, run `snakemake` again."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise NoManifestError(
            f"{path} is damaged, or is not datakiln's.\nIf this is a result folder, run `snakemake` to write it anew."
        ) from None
    if kind is not None and manifest.kind != kind:
        raise DataError(f"{folder} holds a dataset of kind {manifest.kind}. Open it with `datakiln.{manifest.kind}`.")
    return manifest


def published_file(folder: Path, name: str) -> Path:
    """Return the path of a file that the manifest lists, after checking that it is there at its full size."""
    path, expected = folder / name, read_manifest(folder).files[name]
    if not path.is_file() or path.stat().st_size != expected.size:
        raise DataError(f"{path} is missing, or is not of the manifest's size.\nRun `snakemake`, or copy it again.")
    return path


def published_splits(folder: Path, kind: str) -> list[str]:
    """Return the splits of a result that has an HDF5 file for each."""
    return [name.removesuffix(".h5") for name in read_manifest(folder, kind).files if name.endswith(".h5")]


def split_file(folder: Path, split: str, kind: str) -> Path:
    """Return the path of a split's HDF5 file, once the manifest vouches for it."""
    if split not in (splits := published_splits(folder, kind)):
        raise DataError(f"{folder} has no split `{split}`. {did_you_mean(split, splits)}")
    return published_file(folder, f"{split}.h5")
