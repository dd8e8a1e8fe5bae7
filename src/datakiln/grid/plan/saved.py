"""Finding the saved normalizer that a dataset names, or the settings that are about to fit it."""

from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source
from datakiln.core.stage import Dataset
from datakiln.grid.format import NORMALIZER_FILE
from datakiln.grid.normalizer import Fit, read_fit
from datakiln.grid.settings import GridSettings


def normalizer_file(setting: Path) -> Path:
    """The setting names the file, or the folder that holds it, and neither need exist yet."""
    return setting if setting.is_file() or setting.suffix == ".json" else setting / NORMALIZER_FILE


def deciding(
    dataset: Dataset[GridSettings], settings: GridSettings, seen: frozenset[Path] = frozenset()
) -> GridSettings | Fit:
    """Return what decides the time step, the derived channels and the like: some dataset's settings, or a saved fit.

    This follows `normalizer` from one dataset to the next, since this run may be about to replace the file.
    """
    if settings.normalizer is None:
        return settings
    file = normalizer_file(settings.normalizer)
    if file in seen:
        raise DataError(
            f"the `normalizer` settings go in a circle through {file}.\n"
            "Let one of these datasets fit its own `normalizer`."
        )
    publisher = dataset.publisher_of(file)
    # A dataset may name the file that it published itself, and then keeps that fit.
    if (
        isinstance(publisher, GridSettings)
        and not publisher.frozen
        and (publisher.normalizer is None or normalizer_file(publisher.normalizer).resolve() != file.resolve())
    ):
        return deciding(dataset, publisher, seen | {file})
    if not file.exists():
        raise missing_source(f"the `normalizer` {file} does not exist. Build the dataset that it belongs to first.")
    fit = read_fit(file)
    if fit.maps_checksum and not file.with_suffix(".npz").exists():
        raise DataError(
            f"{file} needs its mask or its climatology, and {file.with_suffix('.npz')} does not exist.\n"
            "Copy normalizer.npz there from the same result folder."
        )
    return fit
