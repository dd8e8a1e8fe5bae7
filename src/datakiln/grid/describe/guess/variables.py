"""Guessing which variables become channels, at which level, and which one is the target."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from datakiln.core.description import Suggestion
from datakiln.core.errors import warn
from datakiln.grid.describe.guess.products import Product
from datakiln.grid.names import folded
from datakiln.grid.sources.contents import Variable

LIKELY_TARGETS = ("target", "label", "fco2rec", "pco2", "fco2")
MOST_NAMES_IN_A_COMMENT = 8

Channels = Mapping[str, tuple[str, Variable]]
"""For each channel, the name of its source and its variable."""

# Variables that describe the quality of another, by the last word of their names.
_ANCILLARY = re.compile(
    r"(^|_)(count|n?obs|std|stddev|sd|se|variance|median|err|error|unc|uncertainty|flags?|qc|mask|quality_level)$"
)


def choose_channels(sources: Mapping[str, Product]) -> Channels:
    """Return the channels. A name that two sources have gets the name of its source in front."""
    chosen = [(name, each) for name, product in sources.items() for each in _usable(product, len(sources) > 1)]
    uses = Counter(folded(variable.name) for _, variable in chosen)
    return {
        (f"{source}_{variable.name}" if uses[folded(variable.name)] > 1 else variable.name): (source, variable)
        for source, variable in chosen
    }


def guess_target(sources: Mapping[str, Product], channels: Channels) -> str:
    """Return a channel of points if there are any, else one with a likely name, else the last source's main one."""
    dated = {name: pair for name, pair in channels.items() if sources[pair[0]].is_dated and sources[pair[0]].places}
    candidates = {name: pair for name, pair in dated.items() if sources[pair[0]].is_points} or dated
    last_source = list(candidates.values())[-1][0]
    own = [name for name, (source, _) in candidates.items() if source == last_source]
    return _likely_target(list(candidates)) or _main_name(sources[last_source], own)


def variables_setting(source: str, product: Product, channels: Channels) -> Suggestion:
    """Return a source's `variables`, with a comment that names those left out."""
    own = {channel: variable.name for channel, (name, variable) in channels.items() if name == source}
    unused = [each.name for each in product.variables.values() if each.name not in own.values()]
    comment = f"a guess; it also has {_listed(unused)}" if unused else ""
    return Suggestion("variables", list(own) if list(own) == list(own.values()) else own, comment)


def select_settings(variables: Sequence[Variable]) -> list[Suggestion]:
    """Return `select`, with the first value of each dimension besides time and place, if the variables have any."""
    levels = {name: values for each in variables for name, values in each.levels.items() if len(values) > 1}
    if not levels:
        return []
    first = {name: _short(values[0]) for name, values in levels.items()}
    choices = "; ".join(
        f"{name} has {_listed([str(_short(each)) for each in values])}" for name, values in levels.items()
    )
    return [Suggestion("select", first, f"a guess: {choices}")]


def _usable(product: Product, among_others: bool) -> list[Variable]:
    """Return the variables to make channels of: those that need no `select`, if there are any."""
    for problem in {each.problem for each in product.variables.values() if each.problem and product.files[0].is_table}:
        warn(f"{problem.splitlines()[0]} That column is left out of the config.")
    sound = [each for each in product.variables.values() if not each.problem]
    flat = [each for each in sound if all(len(values) == 1 for values in each.levels.values())]
    variables = flat or [each for each in sound if each.levels == sound[0].levels]
    if not (among_others or product.is_points):
        return variables
    variables = [each for each in variables if not _ANCILLARY.search(folded(each.name))] or variables
    if not product.is_points:
        return variables
    # A ship's other columns exist only where the label does, so as inputs they would give its place away.
    names = [each.name for each in variables]
    return [variables[names.index(_likely_target(names) or _main_name(product, names))]]


def _likely_target(names: Sequence[str]) -> str | None:
    return next((name for likely in LIKELY_TARGETS for name in names if likely in folded(name)), None)


def _main_name(product: Product, names: Sequence[str]) -> str:
    """A table usually ends with its label. An array file begins with its main variable, which the others qualify."""
    return names[-1] if product.files[0].is_table else names[0]


def _short(level: float | str) -> float | str:
    if not isinstance(level, float):
        return level
    return int(level) if level.is_integer() else float(f"{level:.6g}")


def _listed(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMES_IN_A_COMMENT
    return ", ".join(names[:MOST_NAMES_IN_A_COMMENT]) + (f" and {more:,} more" if more > 0 else "")
