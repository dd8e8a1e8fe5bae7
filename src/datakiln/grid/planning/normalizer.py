"""What planning knows of a dataset's normalizer, whether that is yet to be fitted or was saved."""

from dataclasses import dataclass, replace
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source
from datakiln.core.stage import Dataset
from datakiln.grid.format import NORMALIZER_FILE, TimeStep
from datakiln.grid.legacy import Conventions, conventions_of
from datakiln.grid.normalizer import Fit, read_fit
from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.fit.saved import check_agreement
from datakiln.grid.stages.options import ChannelOptions, FitOptions, SavedFitOptions

_DECIDED_BY_A_SAVED_FIT = ("scaler", "target_scale", "target_upper", "legacy", "time_step", "coordinate_channels")


@dataclass(frozen=True)
class NormalizerTraits:
    """What the stages of a dataset depend on, of the settings that a saved normalizer decides."""

    time_step: TimeStep
    conventions: Conventions
    needs_blocks: bool
    """Whether it has a mask, a derived channel or a transform. These are worked out on maps, and not on rows."""
    has_maps: bool
    """Whether a `normalizer.npz` belongs to it."""
    borrowed: tuple[Path, ...] = ()
    """The files of a saved normalizer."""
    saved: Fit | None = None
    """A saved normalizer, unless another dataset publishes it, since this run may then be about to replace it."""


def normalizer_traits(dataset: Dataset[GridSettings]) -> NormalizerTraits:
    """Return the traits of the normalizer that the dataset fits, or of the saved one that it names."""
    settings = dataset.settings
    if settings.normalizer is None:
        return _of_settings(settings)
    file = _file_named(settings.normalizer)
    traits = _of_saved(dataset, settings.normalizer, seen=frozenset())
    if traits.saved:
        check_agreement(traits.saved, saved_fit_options(settings), str(file))
    return replace(traits, borrowed=(file, file.with_suffix(".npz")) if traits.has_maps else (file,))


def fit_options(settings: GridSettings) -> FitOptions:
    conventions, upper = conventions_of(settings.legacy), settings.target_upper
    return FitOptions(
        dates=conventions.fit_dates(settings.splits["train"], settings.window),
        channels=_channel_options(settings),
        scaler=settings.scaler,
        target_scale=settings.target_scale,
        target_upper=conventions.default_target_upper if upper is None else upper,
        coordinate_channels=settings.coordinate_channels,
        legacy=settings.legacy,
    )


def saved_fit_options(settings: GridSettings) -> SavedFitOptions:
    return SavedFitOptions(
        channels=_channel_options(settings),
        others={key: getattr(settings, key) for key in _DECIDED_BY_A_SAVED_FIT if key in settings.model_fields_set},
        coordinates=settings.coordinates.model_dump(exclude_none=True),
        is_forecast=bool(settings.leads),
        has_holdout=bool(settings.holdout),
    )


def _channel_options(settings: GridSettings) -> ChannelOptions:
    return ChannelOptions(
        targets=settings.targets,
        columns=settings.columns,
        norm_columns=settings.norm_columns,
        derived=tuple((name.strip(), text) for name, text in settings.derived.items()),
        transform=tuple(sorted(settings.transform.items())),
        mask=settings.mask,
    )


def _file_named(setting: Path) -> Path:
    """The setting names the file, or the folder that holds it, and neither need exist yet."""
    return setting if setting.is_file() or setting.suffix == ".json" else setting / NORMALIZER_FILE


def _of_saved(dataset: Dataset[GridSettings], setting: Path, seen: frozenset[Path]) -> NormalizerTraits:
    """Follow `normalizer` from one dataset to the next, to the settings that fit it or to a file of no dataset."""
    file = _file_named(setting)
    if file in seen:
        raise DataError(
            f"the `normalizer` settings go in a circle through {file}.\n"
            "Let one of these datasets fit its own `normalizer`."
        )
    if isinstance(publisher := dataset.publisher_of(file), GridSettings) and not publisher.frozen:
        if publisher.normalizer is None:
            return _of_settings(publisher)
        # A dataset may name the file that it published itself, and then keeps that fit.
        if _file_named(publisher.normalizer).resolve() != file.resolve():
            return replace(_of_saved(dataset, publisher.normalizer, seen | {file}), saved=None)
    if not file.exists():
        raise missing_source(f"the `normalizer` {file} does not exist. Build the dataset that it belongs to first.")
    fit = read_fit(file)
    if fit.maps_checksum and not file.with_suffix(".npz").exists():
        raise DataError(
            f"{file} needs its mask or its climatology, and {file.with_suffix('.npz')} does not exist.\n"
            "Copy normalizer.npz there from the same result folder."
        )
    return _of_settings(fit, saved=fit)


def _of_settings(settings: GridSettings | Fit, saved: Fit | None = None) -> NormalizerTraits:
    return NormalizerTraits(
        time_step=settings.time_step,
        conventions=conventions_of(settings.legacy),
        needs_blocks=bool(settings.mask or settings.derived or settings.transform),
        has_maps=bool(settings.mask) or "anomaly" in settings.transform.values(),
        saved=saved,
    )
