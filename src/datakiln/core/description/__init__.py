"""What a kind says about a source or a result, for `datakiln inspect`, `datakiln init` and reports."""

from collections.abc import Sequence
from dataclasses import dataclass

REPORT = "report.html"


@dataclass(frozen=True)
class ReportOptions:
    """The options of every kind's report stage."""

    warnings: tuple[str, ...]
    """The warnings about the config, which planning raises and no stage does."""
    details: object = None
    """The options of the stage named `report`, if the kind's plan has one. The pipeline completes that stage."""


@dataclass(frozen=True)
class TextTable:
    """Plain text in rows, which a terminal and a page both show. Without `columns`, each row is a name and a value."""

    title: str
    rows: Sequence[Sequence[str]]
    columns: Sequence[str] = ()


@dataclass(frozen=True)
class Suggestion:
    """One line of a generated config. `value` is made of what JSON holds."""

    key: str
    value: object
    comment: str = ""
