"""How a stage takes a piece of its work from an earlier job, such as one month, one run or one shard."""

from collections.abc import Callable, Sequence
from typing import Protocol

from datakiln.core.sources import Source


class Reuse(Protocol):
    """What `Job.reuse` is, for the annotations of the functions that it is handed to."""

    def __call__(
        self, names: Sequence[str], make: Callable[[], object], *, made_from: Sequence[Source], recipe: object = None
    ) -> None:
        """Put the files of these `names` into the job's folder: as links if the store has them, and else by `make()`.

        The store has them if any job of this rule and code made them from the same bytes of `made_from`, which are
        some of this job's sources, under an equal `recipe`. That holds, as plain values and frozen dataclasses, all
        else that decides the files. The warnings that `make` raised are raised again.
        """


def never_reuse(
    names: Sequence[str], make: Callable[[], object], *, made_from: Sequence[Source], recipe: object = None
) -> None:
    """Call `make`. This is the `Reuse` of code that runs without a store."""
    make()
