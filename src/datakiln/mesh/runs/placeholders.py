"""The `{name}`s in the path of a run, each of which stands for a part of one folder's or file's name."""

import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path

from datakiln.core.errors import DataError

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_PIECE = re.compile(rf"{_PLACEHOLDER.pattern}|\[!?\]?[^\]]*\]|\*\*/|.", re.DOTALL)


def placeholders_in(pattern: Path) -> list[str]:
    """Return the names of a pattern's placeholders in order, each once. A path that exists has none."""
    return [] if pattern.exists() else list(dict.fromkeys(_PLACEHOLDER.findall(str(pattern))))


def as_glob(pattern: Path) -> Path:
    """Return the glob that finds all that a pattern with placeholders can match."""
    return pattern if pattern.exists() else Path(_PLACEHOLDER.sub("?*", str(pattern)))


def as_expression(pattern: Path) -> re.Pattern[str]:
    """Translate a glob with placeholders. One that is there twice must stand for the same text."""
    expression, seen = "", set()
    for piece in _PIECE.finditer(str(pattern)):
        if name := piece[1]:
            expression += f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+?)"
            seen.add(name)
        else:
            one_character = fnmatch.translate(piece[0])[:-2]  # Without the mark of the text's end.
            expression += {"**/": "(?:.*?/)??", "*": "[^/]*?"}.get(piece[0], one_character)
    return re.compile(expression)


def filled_in(pattern: Path, values: Mapping[str, str], setting: str) -> Path:
    """Return the path that the pattern of a `setting` stands for in a run whose placeholders have these values."""
    if unknown := [name for name in placeholders_in(pattern) if name not in values]:
        raise DataError(
            f"`{setting}` has the placeholder `{{{unknown[0]}}}`, and `source` does not.\n"
            "Write it in `source` too, in place of the part of the path that differs between the runs."
        )
    return pattern if pattern.exists() else Path(_PLACEHOLDER.sub(lambda match: values[match[1]], str(pattern)))
