"""The settings `include`, `exclude` and `unpack`, which choose an archive's members by their paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from datakiln.core.errors import DataError

OR_EXCLUDE = "or leave it out with `exclude`."


@dataclass(frozen=True)
class Patterns:
    """Patterns as in a .gitignore file. The methods take paths inside the archive; a folder's ends in a slash."""

    include: tuple[str, ...] = ()
    """With no pattern here, everything is included."""
    exclude: tuple[str, ...] = ()
    unpack: tuple[str, ...] = ()

    def selects(self, path: str) -> bool:
        """Say whether a file is packed. For a folder, say whether it is packed even if nothing in it is."""
        return not self.excludes(path) and (not self.include or _matcher("include", self.include)(path))

    def unpacks(self, path: str) -> bool:
        """Say whether a member is a zip or a tar whose own members are packed in its place."""
        return bool(self.unpack) and _matcher("unpack", self.unpack)(path) and not self.excludes(path)

    def excludes(self, path: str) -> bool:
        """Say whether `exclude` matches. Nothing inside an excluded folder is looked at."""
        return bool(self.exclude) and _matcher("exclude", self.exclude)(path)


@cache
def _matcher(setting: str, patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Compile the patterns into a function that says whether a path matches. `setting` names them in an error."""
    from pathspec import GitIgnoreSpec  # Most archives have no patterns, and every run imports this module.

    # Git matches nothing with `./train`, by which people mean `/train`.
    lines = [pattern.removeprefix(".") if pattern.startswith("./") else pattern for pattern in patterns]
    try:
        return GitIgnoreSpec.from_lines(lines).match_file
    except ValueError as error:
        raise DataError(f"`{setting}`: {error}.\nWrite patterns as in a .gitignore file.") from None
