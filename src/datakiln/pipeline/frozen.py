"""Frozen datasets, which are checked and never built."""

from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, read_manifest
from datakiln.pipeline.changes import changed_settings
from datakiln.pipeline.config import Config
from datakiln.pipeline.plan import naming


def check_frozen(config: Config, name: str) -> None:
    """Raise unless the dataset is published, whole, and with the settings that the config gives it."""
    folder = config.output_dir / name
    with naming(name):
        if not (folder / MANIFEST).exists():
            raise DataError(
                f"`frozen: true` keeps published files, but {folder} has no {MANIFEST}.\n"
                "Restore the folder, or remove `frozen` and build the dataset first."
            )
        manifest = read_manifest(folder)
        if changes := changed_settings(manifest, config.datasets[name]):
            raise DataError(
                f"it is frozen, but its settings changed ({', '.join(changes)}).\n"
                "Change them back, or remove `frozen` to rebuild it from its source."
            )
        for file, expected in manifest.files.items():
            if not (folder / file).is_file() or (folder / file).stat().st_size != expected.size:
                raise DataError(
                    f"it is frozen, but {folder / file} is missing or has another size.\n"
                    "Restore the file, or remove `frozen` to rebuild it from its source."
                )
