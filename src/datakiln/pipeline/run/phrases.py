"""Stages as `datakiln status` and the lines of progress name them."""

from collections.abc import Sequence

from datakiln.core.stage import Stage
from datakiln.core.wording import counted


def product_phrases(stages: Sequence[Stage], article: str = "the ") -> list[str]:
    """Return phrases such as "the fit", "the valid cube" and "3 indexes": one for each name of a stage."""
    by_name: dict[str, list[Stage]] = {}
    for stage in stages:
        by_name.setdefault(stage.name, []).append(stage)
    return [_phrase(alike, article) for alike in by_name.values()]


def joined(phrases: Sequence[str]) -> str:
    """Join phrases as a sentence does: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def _phrase(stages: Sequence[Stage], article: str) -> str:
    first = stages[0]
    noun = first.product or first.name
    # The number of a group of runs comes from a hash, and would tell the reader nothing.
    if len(stages) > 1 or (first.part and first.part.unit == "group"):
        head, of, rest = noun.partition(" of ")
        return counted(len(stages), head, f"{head}es" if head.endswith("x") else None) + of + rest
    if first.part:
        return f"{article}{noun} of {first.part.group} {first.part.name}"
    return f"{article}{first.split} {noun}" if first.split else f"{article}{noun}"
