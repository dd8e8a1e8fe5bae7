"""The stages that read any source through blocks: loads, and then a fit and cubes from blocks.

The grid, the channels and the steps are known at planning, so mistakes in the config are found before any data is
decoded. A stage's options and needs cover only its own steps, and stay the same when a source grows elsewhere.
"""

import math
from collections.abc import Sequence

from datakiln.core.errors import warn
from datakiln.core.stage import Cost, Dataset, Stage
from datakiln.grid.format import HOURS_IN_STEP, check_size
from datakiln.grid.planning.normalizer import NormalizerTraits, fit_options, saved_fit_options
from datakiln.grid.planning.rows import FIT_BYTES_PER_THREAD
from datakiln.grid.planning.sampling import index_options, span_options
from datakiln.grid.normalizer import climatology_shape
from datakiln.grid.settings import GridSettings
from datakiln.grid.stages.index import patch_layout
from datakiln.grid.stages.load.plan import plan_loads
from datakiln.grid.stages.maps.catalog import BlockCatalog
from datakiln.grid.stages.maps.checks import check_layout_against, checked_channels
from datakiln.grid.stages.maps.holdout import held_out_cells
from datakiln.grid.stages.options import BlockCubeOptions, BlockInput, CubeOptions, NormalizerOptions, ReportDetails
from datakiln.grid.stages.span import SourceExtent

# A thread of a cube holds a tile twice, as it was read and normalized, and one of its channels in float64.
CUBE_BYTES_PER_THREAD = 1.5e8
_HOURS_HELD = {"yearly": 366 * 24, "monthly": 31 * 24, "daily": 24}
_HOURS_IN = {"year": 366 * 24, "month": 31 * 24, "day": 24, **HOURS_IN_STEP}


class BlockPlanner:
    """Plans the stages that read the source. `plan` adds what they need of one another, and what they publish."""

    def __init__(self, dataset: Dataset[GridSettings], normalizer: NormalizerTraits) -> None:
        settings, saved = dataset.settings, normalizer.saved
        self._settings, self._normalizer = settings, normalizer
        self._loads = plan_loads(dataset, normalizer.time_step, saved.axes if saved else None)
        self._layout = self._loads.layout
        self._extent = SourceExtent(self._layout.timeline, self._loads.steps, self._loads.name)
        self._coordinates = settings.coordinates.model_dump(exclude_none=True)
        self._holdout = tuple((box.latitude, box.longitude) for box in settings.holdout or ())
        self._channels = self._checked_channels()
        self._axes = saved or self._layout
        # The axes of a normalizer that another dataset publishes are not known before the jobs run.
        if saved or not settings.normalizer:
            held_out_cells(self._holdout, self._axes.latitude, self._axes.longitude)
            patch_layout(index_options(settings, "train"), len(self._axes.latitude), self._axes.longitude)

    def fit_stage(self) -> Stage:
        if self._settings.normalizer:
            no_steps = BlockInput(self._layout, (0, 0), self._coordinates)
            return Stage("fit", NormalizerOptions(saved_fit_options(self._settings), no_steps))
        how = fit_options(self._settings)
        steps = self._extent.steps_within(how.dates, "train")
        return self._reading(steps, "fit", NormalizerOptions(how, self._input(steps)), None, FIT_BYTES_PER_THREAD)

    def cube_stage(self, split: str) -> Stage:
        span = self._extent.span_of(span_options(self._settings, split), self._normalizer.conventions, split)
        cube = BlockCubeOptions(self._input(span.steps), span.first_label, self._settings.patch == "whole")
        return self._reading(span.steps, "cube", CubeOptions(cube), split, CUBE_BYTES_PER_THREAD)

    def report_stage(self) -> Stage:
        return Stage("report", ReportDetails(self._layout, self._loads.coverage))

    def _input(self, steps: range) -> BlockInput:
        return BlockInput(self._layout, (steps.start, steps.stop), self._coordinates, self._holdout)

    def _reading(self, steps: range, name: str, options: object, split: str | None, bytes_per_thread: float) -> Stage:
        """Return a stage that reads the blocks of these steps."""
        shape = (len(self._axes.latitude), len(self._axes.longitude), len(steps), len(self._channels))
        check_size(*shape)
        saved = self._normalizer.saved
        anomalies = list((saved or self._settings).transform.values()).count("anomaly")
        climatologies = 12 * anomalies * math.prod((*climatology_shape(self._layout.time_step), *shape[:2]))
        per_thread = bytes_per_thread + 40 * shape[0] * shape[1]
        return Stage(
            name,
            options,
            split,
            needs=self._loads.needs(steps),
            reads=self._loads.reads(steps),
            cost=lambda work: Cost.of(memory=climatologies + per_thread * work.threads, traffic=12 * math.prod(shape)),
        )

    def _checked_channels(self) -> Sequence[str]:
        """Return the cube's channels, once the config is seen to fit the sources."""
        settings, saved = self._settings, self._normalizer.saved
        catalog = BlockCatalog(self._layout, (saved or settings).derived, self._coordinates)
        if saved:
            check_layout_against(self._layout, saved, saved_fit_options(settings))
            channels: Sequence[str] = saved.channels
        elif settings.normalizer:
            channels = catalog.default_channels()
        else:
            options = fit_options(settings).channels
            channels = checked_channels(
                catalog, options, is_forecast=bool(settings.leads), has_holdout=bool(settings.holdout)
            )
        if settings.leads and settings.sources:
            self._warn_of_later_information(catalog, channels)
        return channels

    def _warn_of_later_information(self, catalog: BlockCatalog, channels: Sequence[str]) -> None:
        """Warn of each source whose value at a step also tells of later times, which a forecast should not know."""
        settings, sources = self._settings, self._settings.sources or {}

        def sources_of(names: Sequence[str]) -> set[str]:
            ingredients = {each for name in names for each in catalog.ingredients(name)}
            return {catalog.loaded[name].source for name in ingredients.intersection(catalog.loaded)}

        inputs = [name for name in channels if settings.add_history_target or name not in settings.targets]
        has_instant_target = any(sources[name].aggregate == "first" for name in sources_of(settings.targets))
        for name in sorted(sources_of(inputs)):
            source, unit = sources[name], self._layout.timeline.unit
            if _HOURS_HELD.get(source.time or "", 0) > _HOURS_IN[self._layout.time_step]:
                warn(
                    f"`{name}` is {source.time}, so at each {unit} it tells of later ones too, which a real forecast "
                    "would not know. Use `shift` to make each record hold only after its period, or leave it out."
                )
            elif has_instant_target and source.aggregate in ("mean", "sum", "min", "max"):
                warn(
                    f"`{name}` is a {source.aggregate} over each {unit}, and the target is taken at a step's start, so "
                    "the input reaches a step further than `lead` suggests. Set `aggregate: first` there too, or use "
                    "`shift` to move it a step later."
                )
