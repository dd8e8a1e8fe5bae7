"""Spells long lists in messages and tables."""

from collections.abc import Sequence


def first_few(items: Sequence[str], most: int) -> str:
    """Join up to `most` items with commas, and end with an ellipsis if there are more, as in "a, b, ..."."""
    return ", ".join([*items[:most], "..."] if len(items) > most else items)
