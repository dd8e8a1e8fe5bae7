"""Finding an expression's variables, at their chosen levels, in what a file holds."""

import math
from typing import NamedTuple

from datakiln.grid.sources.contents import FileContents, Variable
from datakiln.grid.names import find_name
from datakiln.grid.sources.source_file import Layer
from datakiln.grid.stages.load.options import Operand


class LocatedOperand(NamedTuple):
    """Where one file holds a variable at the chosen levels."""

    group: int
    """The position of its group in `FileContents.groups`."""
    layer: Layer


def find_variable(contents: FileContents, name: str) -> tuple[int, Variable] | None:
    """Return the position of the group that has a variable of that name, in whatever letter case, and the variable."""
    variables: dict[str, tuple[int, Variable]] = {}
    for position, group in enumerate(contents.groups):
        for variable in group.variables:
            variables.setdefault(variable.name, (position, variable))
    found = name if name in variables else find_name(name, variables)
    return None if found is None else variables[found]


def locate(contents: FileContents, operand: Operand) -> LocatedOperand | None:
    """Return where the operand lies in a file, or None if the file lacks its variable or one of its levels.

    A dimension that the operand does not name has one value, as planning has checked.
    """
    if (found := find_variable(contents, operand.name)) is None:
        return None
    (group, variable), chosen, positions = found, dict(operand.levels), []
    for dimension, values in variable.levels.items():
        matches = [same_level(value, chosen.get(dimension, value)) for value in values]
        if not any(matches):
            return None
        positions.append((dimension, matches.index(True)))
    return LocatedOperand(group, Layer(variable.name, tuple(positions)))


def same_level(one: float | str, other: float | str) -> bool:
    """Whether two files mean the same level, although one may hold it in float32."""
    if isinstance(one, str) or isinstance(other, str) or isinstance(one, int):
        return one == other
    return math.isclose(one, other, rel_tol=1e-6)
