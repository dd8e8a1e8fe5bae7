"""A source's channels: its `variables`, `select` and `where`, checked against what its files hold."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from datakiln.core.errors import DataError, did_you_mean, prefixed
from datakiln.grid.expression import Expression
from datakiln.grid.format import COORDINATES
from datakiln.grid.sources.contents import Variable
from datakiln.grid.names import find_name, folded
from datakiln.grid.stages.load.operands import find_variable, locate, same_level
from datakiln.grid.stages.load.options import Operand
from datakiln.grid.stages.load.planning.source import CatalogedSource, sentence

NEAREST_LEVEL = 0.02
MOST_LEVELS_NAMED = 60
MOST_CHANNELS = 2000

Level = float | str


@dataclass(frozen=True)
class SourceChannel:
    """A channel that a source offers, once its expression and its levels have been checked against the files."""

    name: str
    expression: Expression
    operands: tuple[Operand, ...]
    """Those of the expression, and then those of `where`."""
    units: str


def all_variables(source: CatalogedSource) -> list[str]:
    """Return the names that `variables` stands for by default: the maps of numbers, or else the series."""
    groups = [(file, group) for file in source.unlike_files for group in file.kind.contents.groups]
    with_places = [(file, group) for file, group in groups if group.places is not None]
    names: list[str] = []
    for file in source.unlike_files:
        own = [each for owner, group in with_places or groups if owner is file for each in group.variables]
        own_names = [each.name for each in own if not each.is_text and folded(each.name) not in COORDINATES]
        names += [name for name in dict.fromkeys(own_names) if find_name(name, names) is None]
    if not names:
        raise DataError(f"{source.files_text} holds no variable of numbers besides its coordinates.\nCheck the path.")
    return names


def check_dimensions(source: CatalogedSource) -> None:
    """Raise if `select` names a dimension that no variable has."""
    known = dict.fromkeys(name for variable in _every_variable(source) for name in variable.levels)
    for dimension in source.settings.select:
        if find_name(dimension, known) is None:
            remedy = did_you_mean(dimension, known) if known else "It has none besides time and place: remove `select`."
            raise DataError(f"`select` names `{dimension}`, which is no dimension of {source.files_text}.\n{remedy}")


def channels_of(source: CatalogedSource, name: str, text: str) -> list[SourceChannel]:
    """Return the channel that is the variable or expression `text`, or one for each value of a list in `select`."""
    if folded(name) in COORDINATES:
        raise DataError(f"a channel cannot be called `{name}`, as a coordinate is.\nRename it in `variables`.")
    with prefixed(f"`{name}` of {source.files_text}"):
        expression = Expression.of_variable(text) if _in_any_file(source, text) else Expression(text)
        if not expression.names:
            raise DataError(f"the expression {text!r} uses no variable.\nName one of the source's.")
    with prefixed(f"`where` of {source.files_text}"):
        expressions = [expression, *([Expression(source.settings.where)] if source.settings.where else [])]
    variables = {each: _usable_variables(source, each) for used in expressions for each in used.names}
    with prefixed(source.files_text):
        for used in expressions:
            used.check_text_variables([each for each, found in variables.items() if found[0].is_text])
    units = variables[expression.names[0]][0].units if expression.is_variable else ""
    if expression.is_variable:
        _warn_of_mixed_units(source, name, expression.names[0])
    return [
        SourceChannel(
            "_".join([name, *suffixes]),
            expression,
            tuple(_operand(source, each, found, choice) for each, found in variables.items()),
            units,
        )
        for suffixes, choice in _choices(source, [each for found in variables.values() for each in found])
    ]


def _every_variable(source: CatalogedSource) -> Iterator[Variable]:
    return (each for file in source.unlike_files for group in file.kind.contents.groups for each in group.variables)


def _in_any_file(source: CatalogedSource, name: str) -> list[Variable]:
    """Return the variable of that name from each kind of file that has it."""
    return [found[1] for file in source.unlike_files if (found := find_variable(file.kind.contents, name))]


def _usable_variables(source: CatalogedSource, name: str) -> list[Variable]:
    if not (variables := _in_any_file(source, name)):
        known = dict.fromkeys(each.name for each in _every_variable(source))
        raise DataError(f"{source.files_text} has no variable `{name}`.\n{did_you_mean(name, known)}")
    for variable in variables:
        if variable.problem:
            raise DataError(variable.problem)
    return variables


def _choices(source: CatalogedSource, variables: Sequence[Variable]) -> Iterator[tuple[list[str], dict[str, Level]]]:
    """Yield each combination of the values in `select` that apply, after the suffixes that it gives a channel."""
    dimensions = {name for variable in variables for name in variable.levels}
    asked = {found: each for name, each in source.settings.select.items() if (found := find_name(name, dimensions))}
    lists = [values if isinstance(values, tuple) else (values,) for values in asked.values()]
    if not all(lists):
        raise DataError("`select` holds an empty list.\nGive it at least one value.")
    for number, values in enumerate(itertools.product(*lists)):
        if number >= MOST_CHANNELS:
            raise DataError(f"`select` makes more than {MOST_CHANNELS:,} channels.\nChoose fewer values.")
        choice = dict(zip(asked, values, strict=True))
        yield [_spelled(value) for name, value in choice.items() if isinstance(asked[name], tuple)], choice


def _operand(source: CatalogedSource, name: str, variables: Sequence[Variable], choice: dict[str, Level]) -> Operand:
    levels = []
    for dimension in dict.fromkeys(each for variable in variables for each in variable.levels):
        values = list(dict.fromkeys(each for variable in variables for each in variable.levels.get(dimension, ())))
        if dimension in choice:
            with prefixed(f"`{name}` of {source.files_text}"):
                levels.append((dimension, _matching_level(dimension, choice[dimension], values)))
        elif not all(same_level(value, values[0]) for value in values):
            select = source.advice(f"select: {{{dimension}: {_spelled(values[0])}}}")
            holder = next(file.path for file in source.unlike_files if find_variable(file.kind.contents, name))
            raise DataError(
                f"{holder}: `{name}` has {len(values):,} values of `{dimension}` ({_listed(values)}), and a channel "
                f"has one.\n{sentence(select)} Or leave it out with `{'variables' if source.name else 'columns'}`."
            )
    operand = Operand(name, tuple(levels))
    if not any(locate(file.kind.contents, operand) for file in source.unlike_files):
        together = " and ".join(f"`{dimension}` {_spelled(value)}" for dimension, value in levels)
        raise DataError(f"no file of {source.files_text} has `{name}` at {together}.\nCorrect `select`.")
    return operand


def _matching_level(dimension: str, wanted: Level, values: Sequence[Level]) -> Level:
    """Return the level that is meant. Integers and text must be equal, and others near, as 0.494025 is to 0.5."""
    for value in values:
        if _spelled(value).casefold() == _spelled(wanted).casefold():
            return value
    numbers = [value for value in values if isinstance(value, float)]
    try:
        number = float(wanted)
        nearest = min(numbers, key=lambda value: abs(value - number))
        if abs(nearest - number) <= NEAREST_LEVEL * max(abs(number), abs(nearest)):
            return nearest
    except ValueError:  # What is wanted is text, or the axis has no floats.
        pass
    raise DataError(
        f"there is no `{dimension}` of {_spelled(wanted)}.\nCorrect `select`. Choose from: {_listed(values)}."
    )


def _warn_of_mixed_units(source: CatalogedSource, channel: str, variable: str) -> None:
    """Warn if the files state different units. It is no error, since `K` and `kelvin` are one unit."""
    stated: dict[str, str] = {}
    for file in source.unlike_files:
        if (found := find_variable(file.kind.contents, variable)) and (unit := found[1].units.strip()):
            stated.setdefault(folded(unit), f"{unit:.40} in {file.path.rpartition('/')[2]}")
    if len(stated) > 1:
        source.warn(f"the unit of `{channel}` is {' and '.join(list(stated.values())[:2])}. Nothing is converted.")


def _spelled(level: Level) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def _listed(values: Sequence[Level]) -> str:
    named = (f"{value:.6g}" if isinstance(value, float) else str(value) for value in values[:MOST_LEVELS_NAMED])
    return ", ".join(named) + (", ..." if len(values) > MOST_LEVELS_NAMED else "")
