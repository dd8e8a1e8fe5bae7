"""The stages that load a dataset's sources, and which of them a fit or a cube needs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from datakiln.core.sources import Source
from datakiln.core.stage import Cost, Stage, StagePart, Workload
from datakiln.grid.blocks import UNDATED, periods_of
from datakiln.grid.formats.format import Format
from datakiln.grid.plan.periods import SourcePlan
from datakiln.grid.stages.load import CELLS_AT_ONCE
from datakiln.grid.stages.recipes import LoadOptions
from datakiln.grid.timeline import Timeline


class LoadStages:
    """The jobs for just those periods of each source that some split needs."""

    def __init__(
        self, plans: Sequence[SourcePlan], files: Mapping[str, Sequence[Source]], timelines: Iterable[Timeline]
    ) -> None:
        needed = {name for timeline in timelines for name in periods_of(timeline)}
        self._periods_of = {stage: own for plan in plans for stage, own in _stages_of(plan, files[plan.name], needed)}
        weights = dict.fromkeys(need for stage in self._periods_of for need in stage.needs)
        self.stages = [*weights, *self._periods_of]

    def needs(self, timeline: Timeline) -> tuple[Stage, ...]:
        """Return the loads that write blocks for any of a timeline's steps."""
        needed = set(periods_of(timeline))
        return tuple(stage for stage, own in self._periods_of.items() if own & needed)

    def reads(self, timeline: Timeline, *suffixes: str) -> dict[str, tuple[str, ...]]:
        """Return, by the label of each of `needs(timeline)`, patterns for its files of those steps and suffixes."""
        needed = set(periods_of(timeline))
        return {
            stage.label: tuple(
                f"{name}.*{suffix}" for name in sorted(self._periods_of[stage] & needed) for suffix in suffixes
            )
            for stage in self.needs(timeline)
        }


def _stages_of(plan: SourcePlan, files: Sequence[Source], needed: set[str]) -> Iterator[tuple[Stage, set[str]]]:
    """Yield each load of a source, with the periods that it writes."""
    weights = {
        options.grid: Stage(
            "weights",
            options,
            sources=(files[file],),
            **_code_of([options.format]),
            cost=lambda _: Cost.of(memory=1500 * plan.cells),
            part=StagePart(plan.name, options.grid.key, "grid"),
        )
        for options, file in plan.weights
    }
    for name, numbers in plan.jobs(needed).items():
        periods = tuple(plan.periods[number] for number in numbers)
        positions = {
            file: position
            for position, file in enumerate(sorted({file for number in numbers for file in plan.files[number]}))
        }
        own_names = {period.name for period in periods}
        grids = dict.fromkeys(block.grid for period in periods for block in period.blocks)
        unit = (
            "month"
            if "-" in name
            else "part"
            if len({period[:4] for period in own_names}) > 1 or name == UNDATED or plan.years_in_a_job > 1
            else "year"
        )
        stage = Stage(
            "load",
            LoadOptions(
                plan.recipe, periods, tuple(tuple(positions[file] for file in plan.files[number]) for number in numbers)
            ),
            sources=tuple(files[file] for file in positions),
            needs=tuple(weights[grid] for grid in grids if grid in weights),
            **_code_of({file_format for period in periods for file_format in period.formats}),
            cost=partial(_load_cost, plan),
            part=StagePart(plan.name, name, unit),
        )
        yield stage, own_names


def _code_of(formats: Iterable[Format]) -> dict[str, Any]:
    """Return the `modules` and `libraries` of a stage that reads these formats, and no others."""
    pairs = [(file_format.modules, file_format.libraries) for file_format in formats]
    modules, libraries = (tuple(sorted(set().union(*names))) for names in zip(*pairs, strict=True))
    return {"modules": modules, "libraries": (*libraries, "cf-units")}


def _load_cost(plan: SourcePlan, work: Workload) -> Cost:
    """A load holds the sums of some channels, the copies for regridding, and a reader's buffers."""
    held = min(plan.cells * len(plan.periods[0].blocks), max(plan.cells, CELLS_AT_ONCE))
    return Cost.of(memory=(6e8 if plan.read_whole else 2e8) + 30 * held + 100 * plan.cells, traffic=10 * work.size)
