"""What would make a dataset's numbers wrong, gathered so that one refusal names all of it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from datakiln.core.errors import DataError, warn


class Findings:
    """Gathers problems, and refuses them together. `allowed` is the dataset's setting `allow`."""

    def __init__(self, allowed: Collection[str] = ()) -> None:
        self._allowed = frozenset(allowed)
        self.problems: list[tuple[str, str | None]] = []
        """Each problem that is not allowed, with the name by which it could be."""

    def add(self, problem: str, *, allow: str | None = None) -> None:
        """Note a problem, with its remedy. `allow` is the name by which a user can say that it is meant.

        One that is allowed becomes a warning, and so reaches the manifest and the report.
        """
        if allow in self._allowed:
            warn(f"allowed as `{allow}`: {problem}")
            return
        self.problems.append((problem, allow))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Turn a `DataError` that is raised inside into a finding, so that the checks after it still run."""
        try:
            yield
        except DataError as error:
            self.add(str(error))

    def refuse(self) -> None:
        """Raise one `DataError` with all findings that are not allowed. Does nothing if there are none."""
        if not self.problems:
            return
        lines = list(dict.fromkeys(problem for problem, _ in self.problems))
        if to_allow := {allow for _, allow in self.problems if allow}:
            names = ", ".join(sorted(self._allowed | to_allow))
            lines.append(f"If you mean it, add this to the dataset's settings:\n    allow: [{names}]")
        raise DataError("\n".join(lines))
