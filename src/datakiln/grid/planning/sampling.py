"""The options that decide a split's time steps and patches."""

from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.options import IndexOptions, SpanOptions


def span_options(settings: GridSettings, split: str) -> SpanOptions:
    """Return what decides the steps of a split's cube."""
    return SpanOptions(settings.splits[split], settings.window, min(settings.leads, default=0))


def index_options(settings: GridSettings, split: str) -> IndexOptions:
    """Return what decides a split's patches. A default that is spelled out gives the same options, and so one key."""
    patch = (settings.patch, settings.patch) if isinstance(settings.patch, int) else settings.patch
    is_default_stride = patch != "whole" and all(settings.stride == max(1, side // 2) for side in patch)
    return IndexOptions(
        window=settings.window,
        patch=None if patch == "whole" else patch,
        stride=None if is_default_stride else settings.stride,
        add_history_target=settings.add_history_target,
        min_label_fraction=settings.min_label_fraction if split == "train" else None,
        by_labels=split == "train",
        leads=settings.leads,
        wrap=settings.wrap,
        target_is_list=not isinstance(settings.target, str),
    )
