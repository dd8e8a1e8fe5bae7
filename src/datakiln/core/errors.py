"""The one error and the one warning that datakiln raises about a user's data or config."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class DataError(ValueError):
    """Bad data or a bad config. The message says where, what and what to do, and is shown without a traceback."""


class DataWarning(UserWarning):
    """Something about the data that a user should know, though the result is right."""


def warn(message: str) -> None:
    """Raise a `DataWarning`. In a stage it is kept, and reaches the manifest and the report.

    It outlives the run, so it names files relative to the source, never by where the source lies.
    """
    warnings.warn(message, DataWarning, stacklevel=2)


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or lists the choices where none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean `{by_folded[near[0]]}`?"
    return f"Choose from: {', '.join(by_folded.values())}."
