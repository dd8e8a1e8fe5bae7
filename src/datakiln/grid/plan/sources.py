"""From the sources' settings and files to their channels, each with its grid and its schedule."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from datakiln.core.errors import DataError
from datakiln.core.findings import Findings
from datakiln.grid.channel import Channel
from datakiln.grid.expression import Expression
from datakiln.grid.format import HOURS_IN_STEP, Quantity, TimeStep
from datakiln.grid.grid import Grid
from datakiln.grid.names import find_name, folded
from datakiln.grid.plan.catalog import Catalog, naming_source
from datakiln.grid.plan.records import dated, dated_records, rows_of
from datakiln.grid.plan.scheduling import HELD_PERIODS, ChannelTimes, check_precision, schedule_of
from datakiln.grid.plan.variables import SourceChannel, SourceVariable, VariableFinder, offered_channels
from datakiln.grid.schedule import BOUND_TOLERANCE, Schedule
from datakiln.grid.stages.recipes import SourceRecipe
from datakiln.grid.stages.weights import method_between
from datakiln.grid.timeline import Timeline, longer_step


@dataclass(frozen=True, eq=False)
class PlannedChannel:
    """A loaded channel, with all that its loads are told."""

    channel: Channel
    variables: tuple[SourceVariable, ...]
    grid: Grid | None
    times: ChannelTimes | None
    """None if a finding says why it has no schedule."""


def chosen_channels(
    catalogs: Sequence[Catalog],
    used: Collection[str] | None,
    named: Collection[str],
    findings: Findings,
    *,
    chooses_channels: bool,
) -> dict[Catalog, list[SourceChannel]]:
    """Return each source's channels. Without `variables`, those are left out that are not among the `used` names."""
    offered = {}
    for catalog in catalogs:
        with findings.collecting(), naming_source(catalog.name, catalog.settings):
            offered[catalog] = offered_channels(catalog, named, chooses_channels=chooses_channels)
    if len(offered) < len(catalogs):
        findings.refuse()
    names = {channel.name for channels in offered.values() for channel in channels}
    # With a misspelt name all are kept, so that the error about it can propose one.
    if used is not None and all(find_name(name, names) for name in used):
        found = {find_name(name, names) for name in used}
        for catalog, channels in offered.items():
            if catalog.settings.variables is None:
                measured = [channel for channel in channels if channel.name in found and not channel.is_kept]
                offered[catalog] = (measured or channels[:1]) + [channel for channel in channels if channel.is_kept]
    owners: dict[str, Catalog] = {}
    for catalog, channel in ((catalog, channel) for catalog, channels in offered.items() for channel in channels):
        if other := owners.get(folded(channel.name)):
            both = " and ".join(dict.fromkeys(f"`{owner.name}`" for owner in (other, catalog)))
            made_from = channel.expression.names[0] if channel.expression.is_variable else "..."
            renamed = f"variables: {{{channel.name}_2: {made_from}}}"
            remedy = f"Rename one, as in `{renamed}`, or leave it out of `variables`."
            raise DataError(
                f"two channels of {both} are called `{channel.name}`, in one letter case or another.\n"
                + (remedy if catalog.label else f"Choose one with `columns`, or {catalog.settings.advice(renamed)}.")
            )
        owners[folded(channel.name)] = catalog
    return offered


def origin_names(catalogs: Sequence[Catalog]) -> dict[Catalog, str]:
    """Return, for each source, the name of the first that shares a file with it. Their variables are the same ones."""
    owners: dict[tuple[int, int], str] = {}
    names = {}
    for catalog in catalogs:
        files = [(status.st_dev, status.st_ino) for status in (os.stat(file.source.path) for file in catalog.files)]
        names[catalog] = next((owners[file] for file in files if file in owners), catalog.name)
        owners |= dict.fromkeys(files, names[catalog])
    return names


class ChannelPlanner:
    """Completes one source's channels, once the dataset's grid is known."""

    def __init__(
        self, catalog: Catalog, recipe: SourceRecipe, step: TimeStep, origin: str, *, keeps_doubles: bool
    ) -> None:
        self._catalog, self._recipe, self._step, self._origin = catalog, recipe, step, origin
        self._keeps_doubles, self._finder = keeps_doubles, VariableFinder(catalog)
        self._times: dict[tuple[object, ...], ChannelTimes] = {}

    def planned(self, offered: SourceChannel, grid: Grid | None, findings: Findings) -> PlannedChannel:
        """Return the channel. Whatever keeps it from having a schedule becomes a finding."""
        variables, times, settings = offered.variables, None, self._catalog.settings
        with findings.collecting(), naming_source(self._catalog.name, settings):
            if offered.quantity in ("class", "angle") and settings.aggregate == "sum" and not offered.is_kept:
                raise DataError(
                    f"`{offered.name}` holds "
                    f"{'classes' if offered.quantity == 'class' else 'directions'}, which cannot "
                    "be added up.\n"
                    f"Give it a source with `aggregate: mean`, or set `quantities: {{{offered.name}: plain}}`."
                )
            if grid and method_between(grid, self._recipe):
                variables = self._with_vectors_turned(variables)
            times = self._times_of(variables, is_total=offered.quantity == "total")
        return PlannedChannel(self._channel(offered, grid, times), variables, grid, times)

    def _times_of(self, variables: Sequence[SourceVariable], *, is_total: bool) -> ChannelTimes:
        """Channels whose variables lie in the same records, as the levels of one do, share their schedule."""
        key = (is_total, *map(_records_key, variables))
        if key not in self._times:
            is_points = self._catalog.settings.points
            self._times[key] = (
                self._of_points(variables)
                if is_points
                else schedule_of(self._catalog, variables, self._step, is_total=is_total)
            )
        return self._times[key]

    def _of_points(self, variables: Sequence[SourceVariable]) -> ChannelTimes:
        """Return a schedule that says which steps each file has points in.

        Which point goes where is left to the loads.
        """
        catalog, role = self._catalog, self._catalog.settings.time
        for variable in variables[1:]:
            if lacking := {found.file for found in variables[0].in_files} - {found.file for found in variable.in_files}:
                raise DataError(
                    f"{catalog.path(min(lacking))} has `{variables[0].name}` but not `{variable.name}`, which belong "
                    "together.\nLeave that file out of the path, or make it a source of its own."
                )
        in_files = dated(catalog, variables[0].in_files)
        if role == "static" or not any(found.times for found in in_files):
            schedule = Schedule(Timeline("year"), rows_of(in_files, [1] * len(in_files)))
            return ChannelTimes("static", schedule, catalog.settings.aggregate)
        step = longer_step(self._step, "month" if role == "climatology" else HELD_PERIODS.get(role))
        records = dated_records(catalog, variables[0], in_files, step)
        check_precision(catalog, records.precision, step)
        schedule = Schedule(records.timeline, records.by_middle().rows)
        return ChannelTimes("climatology" if role == "climatology" else "points", schedule, catalog.settings.aggregate)

    def _with_vectors_turned(self, variables: Sequence[SourceVariable]) -> tuple[SourceVariable, ...]:
        """Mark the components along other axes than the dataset's for turning, and add the other component of each."""
        turned, partners = [], {}
        for variable in variables:
            vector = variable.field.vector
            if vector and (vector.is_along_grid or self._recipe.target.projection) and not variable.stated:
                axis, partner = "xy".index(vector.axis), self._partner_of(variable)
                partners[partner.name] = partner
                x, y = (partner.name, variable.name) if axis else (variable.name, partner.name)
                turned.append(replace(variable, turned_from=(x, y, axis)))
            else:
                turned.append(variable)
        names = {variable.name for variable in variables}
        return (*turned, *(partner for name, partner in partners.items() if name not in names))

    def _partner_of(self, variable: SourceVariable) -> SourceVariable:
        own = variable.field
        assert own.vector is not None
        for field in self._catalog.fields:
            is_other_component = field.vector == own.vector._replace(axis="y" if own.vector.axis == "x" else "x")
            if is_other_component and field.place == own.place and field.levels.keys() == own.levels.keys():
                return replace(self._finder.variable(field.name, variable.choice), unit=variable.unit)
        raise DataError(
            f"`{variable.name}` of {self._catalog} is one component of a vector, and turning it to the "
            "axes of the dataset's grid "
            "needs the other component, on the same cells.\nAdd the files that hold that. To take the values as they "
            f"are, {self._catalog.settings.advice(f'quantities: {{{variable.name}: plain}}')}."
        )

    def _channel(self, offered: SourceChannel, grid: Grid | None, times: ChannelTimes | None) -> Channel:
        settings, own = self._catalog.settings, offered.own_variables
        flags = Expression(settings.where).names if settings.where else ()
        fields = [field for variable in own for field in variable.distinct_fields]
        channel = Channel(
            offered.name,
            offered.expression.text,
            times.timing if times else "dated",
            source=self._catalog.label,
            units=own[0].units if offered.expression.is_variable else "",
            quantity=offered.quantity,
            variables={variable.name: variable.units for variable in own},
            labels={variable.name: variable.label for variable in own},
            origins=frozenset(f"{self._origin}/{variable.label}" for variable in own),
            flags=frozenset(
                f"{self._origin}/{variable.label}" for variable in offered.variables if variable.name in flags
            ),
            is_kept=offered.is_kept,
            is_text=offered.is_kept and fields[0].is_text,
            is_series=grid is None and not settings.points,
            is_optional=settings.optional,
            is_double=offered.is_kept or (self._keeps_doubles and any(field.is_double for field in fields)),
            may_be_classes=self._averages_integers(offered, grid),
            shift=settings.shift_seconds,
            time_step=times.schedule.timeline.step if times else self._step,
        )
        return self._with_reach(channel, offered, times) if times and times.timing in ("dated", "points") else channel

    def _averages_integers(self, offered: SourceChannel, grid: Grid | None) -> bool:
        """Return whether the channel is integers of which nothing says what they are, and which are then averaged."""
        settings, own = self._catalog.settings, offered.own_variables
        as_classes: dict[str, Quantity] = {
            variable.name: "class" if variable.field.may_be_classes and not variable.stated else "plain"
            for variable in own
        }
        if offered.stated or offered.quantity != "plain" or offered.expression.quantity_of(as_classes) != "class":
            return False
        is_averaged_in_time = (settings.aggregate or ("mean" if settings.points else None)) == "mean"
        return is_averaged_in_time or (
            grid is not None and method_between(grid, self._recipe) in ("conservative", "bilinear")
        )

    def _with_reach(self, channel: Channel, offered: SourceChannel, times: ChannelTimes) -> Channel:
        """Add how the channel's records lie to the steps that they count in.

        A shift to later times is taken for a lag.
        """
        own, rows = times.schedule.timeline, times.schedule.rows
        rows = rows[rows["time"] > 0]
        steps, lag = Timeline(self._step, own.calendar), max(0, channel.shift)
        first_steps, is_interval = steps.steps_at(own.starts(rows["step"])), rows["end"] > rows["start"]
        ends = rows["end"] - lag
        if own.step != self._step:
            ends, is_interval = (
                np.where(is_interval, ends, own.starts(own.steps_at(ends) + 1)),
                np.ones(len(rows), bool),
            )
        tolerance = int(BOUND_TOLERANCE * np.diff(steps.starts([0, 1]))[0])
        ahead = steps.steps_at(ends - is_interval * (tolerance + 1)) - first_steps
        furthest = max(0, int(ahead.max(initial=0)))
        touches = is_interval & (steps.steps_at(ends + tolerance) - first_steps > furthest)
        is_at_start = not is_interval.any() and (rows["time"] == own.starts(rows["step"])).all()
        is_sampled = (
            self._step in HOURS_IN_STEP
            or times.aggregate == "first"
            or offered.own_variables[0].field.statistic == "instant"
        )
        is_instant = bool(is_at_start and is_sampled and times.timing == "dated")
        return replace(channel, steps_ahead=furthest, reaches_next_step=bool(touches.any()), is_instant=is_instant)


def _records_key(variable: SourceVariable) -> tuple[object, ...]:
    """Return what decides a variable's records."""
    stated, field = variable.stated and variable.stated.model_dump_json(), variable.field
    in_files = tuple((found.file, found.times) for found in variable.in_files)
    return variable.lead, stated, variable.quantity == "total", field.statistic, field.place is None, in_files
