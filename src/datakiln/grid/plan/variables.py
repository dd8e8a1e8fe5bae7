"""A source's `variables`, `select`, `where`, `units` and `quantities`, checked against what its files hold."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from datakiln.core.errors import DataError, did_you_mean, prefixed
from datakiln.core.findings import Findings
from datakiln.grid.expression import Expression
from datakiln.grid.field import Field, Level, is_same_level, levels_of
from datakiln.grid.format import COORDINATES, Quantity
from datakiln.grid.grid import Points
from datakiln.grid.names import find_name, folded
from datakiln.grid.plan.catalog import Catalog, FieldInFile, UnsettledError
from datakiln.grid.source_settings import StatedQuantity
from datakiln.grid.units import conversion, mean_the_same

NEAREST_LEVEL = 0.02
MOST_LEVELS_NAMED = 60
MOST_CHANNELS = 2000

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class SourceVariable:
    """One variable at one level, in each file of a source that has it."""

    name: str
    """As an expression spells it."""
    label: str
    """Its name in the files, with the levels that were chosen."""
    in_files: Sequence[FieldInFile]
    choice: Mapping[str, Level]
    """The values of `select` that it was found by."""
    lead: float | None = None
    """The one lead time of a forecast that is taken, if `select` names one."""
    stated: StatedQuantity | None = None
    unit: str = ""
    """What `units` converts it to."""
    turned_from: tuple[str, str, int] | None = None

    @property
    def field(self) -> Field:
        """Its field in the first file."""
        return self.in_files[0].field

    @cached_property
    def distinct_fields(self) -> dict[Field, int]:
        """Each of its fields, with the first file that has it."""
        fields: dict[Field, int] = {}
        for found in self.in_files:
            fields.setdefault(found.field, found.file)
        return fields

    @property
    def quantity(self) -> Quantity:
        """What its values are once they are loaded, when a running total has become a total."""
        quantity = self.stated.quantity if self.stated else self.field.quantity
        return "total" if quantity == "running_total" else quantity

    @property
    def units(self) -> str:
        """The unit of its values once they are loaded."""
        return self.unit or next((field.units for field in self.distinct_fields if field.units), "")


@dataclass(frozen=True, eq=False)
class SourceChannel:
    """A channel that a source offers: an expression whose variables were found in the files."""

    name: str
    expression: Expression
    variables: tuple[SourceVariable, ...]
    """Those of the expression, and then those that only `where` uses."""
    stated: StatedQuantity | None = None
    is_kept: bool = False

    @property
    def own_variables(self) -> tuple[SourceVariable, ...]:
        """The variables of the expression."""
        return self.variables[: len(self.expression.names)]

    @property
    def quantity(self) -> Quantity:
        if self.stated:
            return "total" if self.stated.quantity == "running_total" else self.stated.quantity
        return self.expression.quantity_of({variable.name: variable.quantity for variable in self.own_variables})


def offered_channels(catalog: Catalog, used: Collection[str], *, chooses_channels: bool) -> list[SourceChannel]:
    """Return the channels of `variables`, or else of all variables, and then the columns of `keep`.

    Without `variables`, one that cannot be a channel is passed over if the dataset `chooses_channels`, and it is not
    among the names that are `used`.
    """
    settings, finder = catalog.settings, VariableFinder(catalog)
    finder.check_names()
    channels: list[SourceChannel] = []
    if settings.variables is not None:
        texts = (
            settings.variables if isinstance(settings.variables, dict) else {name: name for name in settings.variables}
        )
        channels = [channel for name, text in texts.items() for channel in finder.channels(name.strip(), text)]
    else:
        refusals, names = [], default_variables(catalog, used)
        for name in (name for name in names if not find_name(name, settings.keep)):
            try:
                channels += finder.channels(name.strip(), name)
            except DataError as error:
                refusals.append(error)
                is_named = any(find_name(wanted, [name]) for wanted in used)
                if is_named or not chooses_channels or len(refusals) == len(names):
                    raise (error if is_named else refusals[0]) from None
    known = [
        *(channel.name for channel in channels),
        *(settings.variables or ()),
        *(field.name for field in catalog.fields),
    ]
    for key, names_given in (("quantities", settings.quantities), ("units", settings.units)):
        if unknown := next(
            (name for name in names_given if not find_name(name, set(known)) and not catalog.named(name)), None
        ):
            raise DataError(
                f"`{key}` names `{unknown}`, which is no variable of {catalog}. {did_you_mean(unknown, known)}"
            )
    return channels + [channel for name in settings.keep for channel in finder.channels(name, name, is_kept=True)]


def default_variables(catalog: Catalog, used: Collection[str] = ()) -> list[str]:
    """Return the names that `variables` stands for by default: the maps of numbers, or else the series."""
    fields = [field for field in catalog.fields if field.place is not None] or catalog.fields
    names: list[str] = []
    for field in {field.name: field for field in fields}.values():
        is_offered = not field.is_passed_over or any(find_name(name, [field.name]) for name in used)
        is_new = not any(
            catalog.named(name) == catalog.named(field.name) for name in names if folded(name) == folded(field.name)
        )
        if is_offered and is_new and not field.is_text and folded(field.name) not in COORDINATES:
            names.append(field.name)
    if not names:
        raise DataError(f"{catalog} holds no variable of numbers besides its coordinates.\nCheck the path.")
    return names


def find_mixed_units(catalog: Catalog, variable: SourceVariable, findings: Findings) -> None:
    """Add a finding if the files state units that differ in meaning. Raise if `units` cannot convert one."""
    units = {field.units: file for field, file in reversed(variable.distinct_fields.items())}
    for unit, file in units.items():
        if variable.unit:
            with prefixed(f"`{variable.name}` of {catalog.path(file)}"):
                conversion(unit, variable.unit)
        elif not mean_the_same(unit, variable.units):
            advice = catalog.advice(f'units: {{{variable.name}: "{variable.units}"}}')
            findings.add(
                f"the unit of `{variable.name}` is {variable.units:.40} in {catalog.file_name(units[variable.units])} "
                f"and {unit:.40} in {catalog.file_name(file)}.\n{advice} `units` converts each file's values.",
                allow="mixed_units",
            )


class VariableFinder:
    """Finds the variables of one source's expressions in its files."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._settings = catalog, catalog.settings
        self._found: dict[tuple[object, ...], SourceVariable] = {}

    @cached_property
    def leads(self) -> dict[str, list[Level]]:
        """The lead times of the source's forecasts, by what `select` calls them."""
        leads: dict[str, set[float]] = {}
        for times in {times for file in self._catalog.files for times in file.times}:
            if times and times.leads is not None:
                leads.setdefault(times.lead_name, set()).update(times.leads.tolist())
        return {name: [int(lead) if lead == int(lead) else lead for lead in sorted(leads[name])] for name in leads}

    def check_names(self) -> None:
        """Raise if `select` names a dimension that no variable has."""
        known = dict.fromkeys([*(name for field in self._catalog.fields for name in field.levels), *self.leads])
        for dimension in self._settings.select:
            if find_name(dimension, known) is None:
                remedy = (
                    did_you_mean(dimension, known) if known else "It has none besides time and place: remove `select`."
                )
                raise DataError(f"`select` names `{dimension}`, which is no dimension of {self._catalog}.\n{remedy}")

    def channels(self, name: str, text: str, *, is_kept: bool = False) -> list[SourceChannel]:
        """Return the channel that is the variable or expression `text`, or one for each value of a list in `select`."""
        catalog = self._catalog
        if folded(name) in COORDINATES:
            raise DataError(f"a channel cannot be called `{name}`, as a coordinate is.\nRename it in `variables`.")
        with prefixed(f"`{name}` of {catalog}"):
            expression = Expression.of_variable(text) if is_kept or catalog.named(text) else _of_records(text)
            if not expression.names:
                raise DataError(f"the expression {text!r} uses no variable.\nName one of the source's.")
        with prefixed(f"`where` of {catalog}"):
            expressions = [expression, *([_of_records(self._settings.where)] if self._settings.where else [])]
        fields = {spelled: self._usable_fields(spelled) for used in expressions for spelled in used.names}
        with prefixed(catalog):
            for used in expressions[is_kept:]:
                used.check_text_variables([spelled for spelled, found in fields.items() if found[0].is_text])
        channels = []
        for suffixes, choice in self._choices(fields):
            full_name = "_".join([name, *suffixes])
            stated = _setting_for(self._settings.quantities, full_name, name)
            variables = [self.variable(spelled, choice) for spelled in fields]
            if stated and (expression.is_variable or stated.quantity in ("total", "running_total")):
                own = len(expression.names)
                variables[:own] = [
                    replace(found, stated=found.stated or stated)
                    if found.in_files[0].times or expression.is_variable
                    else found
                    for found in variables[:own]
                ]
            if expression.is_variable and (unit := _setting_for(self._settings.units, name)):
                variables[0] = replace(variables[0], unit=unit)
            if not is_kept:
                self._check_depths(variables[0])
            # A quantity that is stated for a variable says nothing of an expression that took over its name.
            is_of_channel = expression.is_variable or not find_name(name, fields)
            channels.append(
                SourceChannel(full_name, expression, tuple(variables), stated if is_of_channel else None, is_kept)
            )
        return channels

    def variable(self, name: str, choice: Mapping[str, Level]) -> SourceVariable:
        """Return the variable of that name at the chosen levels."""
        key = (name, *choice.items())
        if key not in self._found:
            self._found[key] = self._variable(name, choice)
        return self._found[key]

    def _variable(self, name: str, choice: Mapping[str, Level]) -> SourceVariable:
        catalog = self._catalog
        with prefixed(f"`{name}` of {catalog}"):
            levels = {
                dimension: _matching_level(dimension, choice[dimension], values)
                for dimension, values in self._dimensions(name).items()
                if dimension in choice
            }
        in_files = [
            FieldInFile(file, field, catalog.files[file].times[position])
            for contents, position in catalog.named(name)
            if (field := contents.fields[position].at(levels))
            for file in catalog.files_by_contents[contents]
        ]
        at_levels = " and ".join(
            f"{dimension} {_spelled(value)}" for dimension, value in levels.items() if dimension not in self.leads
        )
        if not in_files:
            raise DataError(f"no file of {catalog} has `{name}` at {at_levels}.\nCorrect `select`.")
        in_files.sort(key=lambda found: found.file)
        self._check_one_level(name, in_files)
        stored_name = in_files[0].field.name
        return SourceVariable(
            name,
            f"{stored_name} at {at_levels}" if at_levels else stored_name,
            in_files,
            choice,
            lead=next((float(levels[dimension]) for dimension in self.leads if dimension in levels), None),
            stated=_setting_for(self._settings.quantities, name, stored_name),
            unit=_setting_for(self._settings.units, name, stored_name) or "",
        )

    def _dimensions(self, name: str) -> dict[str, list[Level]]:
        """Return the values that a variable has along each dimension that `select` can name."""
        catalog, places = self._catalog, self._catalog.named(name)
        levels = levels_of(contents.fields[position] for contents, position in places)
        for contents, position in places:
            times = catalog.files[catalog.files_by_contents[contents][0]].times[position]
            if times and times.leads is not None:
                levels[times.lead_name] = self.leads[times.lead_name]
        return levels

    def _check_one_level(self, name: str, in_files: Sequence[FieldInFile]) -> None:
        """Refuse a variable that still has several levels once `select` has narrowed its fields."""
        catalog = self._catalog
        for dimension, values in open_dimensions({found.field: None for found in in_files}).items():
            if dimension not in self.leads:  # Lead times are told apart by when they are valid.
                raise DataError(
                    f"{catalog.path(in_files[0].file)}: `{name}` has {len(values):,} values of `{dimension}` "
                    f"({levels_text(values)}), and a channel has one.\n"
                    f"{catalog.advice(f'select: {{{dimension}: {_spelled(values[0])}}}')} "
                    f"Or leave it out with `{'variables' if catalog.label else 'columns'}`."
                )

    def _check_depths(self, variable: SourceVariable) -> None:
        """Refuse to average the depths of profiles, unless `select` or `where` chooses among them."""
        chosen_by = Expression(self._settings.where).names if self._settings.where else ()
        for field, file in variable.distinct_fields.items():
            place = field.place
            if not isinstance(place, Points) or not (place.depths or place.depth_dimension):
                continue
            levels = field.levels.get(place.depth_dimension, ())
            if len(levels) == 1 or any(find_name(name, place.depths) for name in chosen_by):
                continue
            remedies = [f"where: {depth} < 10" for depth in place.depths[:1]]
            remedies += [f"select: {{{place.depth_dimension}: {_spelled(level)}}}" for level in levels[:1]]
            key, value = (
                ("where", f"`{place.depths[0]}` < 10")
                if place.depths
                else ("select", {place.depth_dimension: levels[0]})
            )
            raise UnsettledError(
                f"{self._catalog.path(file)}: `{field.name}` is in profiles, and all their depths would be averaged.\n"
                + self._catalog.advice("` or `".join(remedies)),
                key,
                value,
                "a choice of other depths",
            )

    def _usable_fields(self, name: str) -> list[Field]:
        fields = [contents.fields[position] for contents, position in self._catalog.named(name)]
        if not fields:
            known = dict.fromkeys(field.name for field in self._catalog.fields)
            raise DataError(f"{self._catalog} has no variable `{name}`.\n{did_you_mean(name, known)}")
        for field in fields:
            if field.problem:
                raise DataError(field.problem)
        return fields

    def _choices(self, names: Iterable[str]) -> Iterator[tuple[list[str], dict[str, Level]]]:
        """Yield each combination of the values in `select` that apply, after the suffixes that it gives a channel."""
        dimensions = {dimension for name in names for dimension in self._dimensions(name)}
        asked = {
            found: values for name, values in self._settings.select.items() if (found := find_name(name, dimensions))
        }
        lists = [values if isinstance(values, tuple) else (values,) for values in asked.values()]
        if not all(lists):
            raise DataError("`select` holds an empty list.\nGive it at least one value.")
        for number, values in enumerate(itertools.product(*lists)):
            if number >= MOST_CHANNELS:
                raise DataError(f"`select` makes more than {MOST_CHANNELS:,} channels.\nChoose fewer values.")
            choice = dict(zip(asked, values, strict=True))
            yield [_spelled(value) for name, value in choice.items() if isinstance(asked[name], tuple)], choice


def open_dimensions(fields: Collection[Field]) -> dict[str, list[Level]]:
    """Return the dimensions along which a variable's fields have several values, which `select` must choose among.

    The depths of profiles are not among them, since `where` may choose those.
    """
    depths = {field.place.depth_dimension for field in fields if isinstance(field.place, Points)}
    return {
        dimension: values
        for dimension, values in levels_of(fields).items()
        if dimension not in depths and not all(is_same_level(value, values[0]) for value in values)
    }


def levels_text(values: Sequence[Level]) -> str:
    """List the first levels of a dimension."""
    named = (f"{value:.6g}" if isinstance(value, float) else str(value) for value in values[:MOST_LEVELS_NAMED])
    return ", ".join(named) + (", ..." if len(values) > MOST_LEVELS_NAMED else "")


def _of_records(text: str) -> Expression:
    """Return an expression that is worked out on single records, which have no earlier steps."""
    expression = Expression(text)
    if any(lags != {0} for lags in expression.lags.values()):
        raise DataError(f"the expression {text!r} uses `lag`, which counts the dataset's steps.\nUse it in `derived`.")
    return expression


def _setting_for(setting: Mapping[str, T], *names: str) -> T | None:
    """Return the entry of a setting for the first of these names that it has."""
    return next((setting[key] for name in names if (key := find_name(name, setting))), None)


def _matching_level(dimension: str, wanted: Level, values: Sequence[Level]) -> Level:
    """Return the level that is meant. Integers and text must be equal, and others near, as 0.494025 is to 0.5."""
    for value in values:
        if _spelled(value).casefold() == _spelled(wanted).casefold():
            return value
    numbers = [value for value in values if isinstance(value, float)]
    with suppress(ValueError):  # What is wanted is text, or the axis has no floats.
        number = float(wanted)
        nearest = min(numbers, key=lambda value: abs(value - number))
        if abs(nearest - number) <= NEAREST_LEVEL * max(abs(number), abs(nearest)):
            return nearest
    raise DataError(
        f"there is no `{dimension}` of {_spelled(wanted)}.\nCorrect `select`. Choose from: {levels_text(values)}."
    )


def _spelled(level: Level) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)
