"""The kinds of dataset, and the two modules that each kind's package provides."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from datakiln.core.description import Suggestion, TextTable
from datakiln.core.errors import DataError
from datakiln.core.file_habits import FileHabits
from datakiln.core.settings import DatasetSettings
from datakiln.core.stage import Dataset, Stage

# A source is offered to the kinds in this order. Any folder makes an archive, so that kind comes last.
KINDS = ("mesh", "records", "grid", "archive")


class Planner(Protocol):
    """The module `datakiln.<kind>.plan`. Every run imports it, so at its top it imports nothing heavy."""

    SETTINGS: type[DatasetSettings]
    FILES: FileHabits
    FORMAT_VERSION: int
    """The format version of every result that it writes."""

    def plan(self, dataset: Dataset[Any]) -> Sequence[Stage]:
        """Return the stages, each after those it needs. Raises `DataError` for what can be seen to fail already."""


class Inspector(Protocol):
    """The module `datakiln.<kind>.describe.inspection`. A function returns None for a path of another kind."""

    def suggest(self, source: Path) -> Sequence[Suggestion] | None:
        """Return the settings that build `source`. A first one named `source` holds patterns inside that folder."""

    def describe(self, path: Path) -> Sequence[TextTable] | None:
        """Describe a source, or a single file of a source or a result."""

    def describe_result(self, folder: Path) -> Sequence[TextTable]:
        """Describe a result folder, leaving out what its manifest lists."""

    def verify(self, file: Path) -> str | None:
        """Check a file against the checksums inside it, and say what was checked. Raises `DataError` on damage."""


def planner(kind: str) -> Planner:
    """Import and return the module that plans datasets of this kind."""
    return cast(Planner, import_module(f"datakiln.{kind}.plan"))


def inspector(kind: str) -> Inspector:
    """Import and return the module that describes sources and results of this kind."""
    return cast(Inspector, import_module(f"datakiln.{kind}.describe.inspection"))


def unknown_source(path: Path) -> DataError:
    """Return the error for a path that no kind takes."""
    if not path.exists():
        return DataError(f"{path} does not exist. Check the path.")
    return DataError(
        f"{path} is nothing that datakiln reads.\n"
        "Leave it out. Name only NetCDF, GRIB or Zarr data, feather, Parquet or CSV tables, simulation output, "
        "TFRecords, or folders, zips and tars to pack."
    )
