"""The one error and the one warning that datakiln raises about a user's data or config."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from datakiln.core.progress import logger
from datakiln.core.wording import printable


class DataError(ValueError):
    """Bad data or a bad config. The message says where, what and what to do, and is shown without a traceback."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DataWarning(UserWarning):
    """Something about the data that a user should know, though the result is right."""


def warn(message: str) -> None:
    """Raise a `DataWarning`. In a stage it is kept, and reaches the manifest and the report.

    It outlives the run, so it names files relative to the source, never by where the source lies.
    """
    warnings.warn(printable(message), DataWarning, stacklevel=2)


@contextmanager
def prefixed(place: object) -> Iterator[None]:
    """Begin the message of a `DataError` with `place`, which the code that raised it does not know."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {str(error).removeprefix(f'{place}: ')}") from error


@contextmanager
def collected_warnings(on_warning: Callable[[str], None] = lambda message: None) -> Iterator[set[str]]:
    """Yield a set that collects the warnings about the data. Libraries' warnings go to the log alone."""
    raised: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: object) -> None:
        if issubclass(category, DataWarning):
            raised.add(str(message))
            on_warning(str(message))
        else:
            logger.debug("%s: %s", category.__name__, message)

    with warnings.catch_warnings(action="always", category=DataWarning):
        warnings.showwarning = show  # type: ignore[assignment]
        yield raised


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest choice, or lists the choices where none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean `{by_folded[near[0]]}`?"
    return f"Choose from: {', '.join(by_folded.values())}."
