"""Frozen datasets, which are checked and never built."""

import os

from datakiln.core.disk import checksum, link_or_copy, make_read_only, remove_partials, write_json
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, read_manifest
from datakiln.pipeline.config.changes import changed_settings
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.plan import naming
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.seals import Seals


def restore_frozen(config: Config, name: str) -> None:
    """Bring back the published files that were deleted, from the store, which may hold their only copy."""
    store = DatasetStore(config.output_dir, name)
    if not (receipt := store.published()):
        return
    with naming(name):
        for file, stored in receipt.links.items():
            original, expected = store.folder / stored, receipt.manifest.files[file]
            if (
                not os.path.lexists(store.results / file)
                and original.is_file()
                and checksum(original) == expected.xxh3_64
            ):
                remove_partials((store.results / file).parent)
                link_or_copy(original, store.results / file)
        seals, files = Seals(store), receipt.manifest.files
        if not (store.results / MANIFEST).exists() and all(seals.is_intact(file, files[file]) for file in files):
            remove_partials(store.results)
            write_json(store.results / MANIFEST, receipt.manifest.to_json())


def check_frozen(config: Config, name: str) -> None:
    """Raise unless the dataset is published, whole, and with the config's settings. Its files become read-only."""
    folder = config.output_dir / name
    with naming(name):
        if not (folder / MANIFEST).exists():
            raise DataError(
                f"`frozen: true` keeps published files, but {folder} has no {MANIFEST}.\n"
                "A run restores it if the store still has it. If not, restore it from a backup, "
                "or remove `frozen` and build the dataset first."
            )
        manifest = read_manifest(folder)
        if changes := changed_settings(manifest, config.datasets[name]):
            raise DataError(
                f"it is frozen, but its settings changed ({', '.join(changes)}).\n"
                "Change them back, or remove `frozen` to rebuild it from its source."
            )
        seals = Seals(DatasetStore(config.output_dir, name))
        for file in (MANIFEST, *manifest.files):
            make_read_only(folder / file)
        problems = [
            f"{folder / file} is {'damaged' if (folder / file).exists() else 'missing'}"
            for file, expected in manifest.files.items()
            if not seals.is_intact(file, expected)
        ]
        seals.save()
        if problems:
            raise DataError(
                f"it is frozen, but {', and '.join(problems)}.\n"
                "A run restores a missing file if the store has it intact. Otherwise restore it from a backup, "
                "or remove `frozen` to rebuild it from its source."
            )
