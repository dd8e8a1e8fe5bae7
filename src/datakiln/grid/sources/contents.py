"""What a source file holds, in terms that are the same for every format: variables, places and times.

These are plain values, which are cached as JSON. Planning works from them alone, and opens no unchanged file twice.
"""

from dataclasses import dataclass, field
from typing import Literal

Bounds = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class RectilinearGrid:
    """Cells on two separate axes, in degrees. Maps are (latitude, longitude), in the order of these axes."""

    latitude: tuple[float, ...]
    """The centres, ascending."""
    longitude: tuple[float, ...]
    """The centres as the file labels them, ascending. No meridian is there twice, not even as 0 and 360."""
    latitude_bounds: Bounds | None = None
    """Each cell's southern and northern edge, if the file states them."""
    longitude_bounds: Bounds | None = None
    """Each cell's western and eastern edge, if the file states them. They lie on either side of its centre."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.latitude), len(self.longitude)


@dataclass(frozen=True)
class CurvilinearGrid:
    """Cells whose latitude and longitude both vary along both axes. `SourceFile.cell_corners` gives the cells."""

    shape: tuple[int, int]
    """Of a map."""
    digest: str
    """Of the coordinates, so that files on one grid are seen to be."""
    latitude_range: tuple[float, float]
    longitude_range: tuple[float, float]
    """West and east, with east above west by up to 360 degrees."""
    spacing: tuple[float, float]
    """The median size of a cell, in degrees of latitude and of longitude."""


@dataclass(frozen=True)
class ScatteredPoints:
    """Observations that each have a place of their own, as along a ship's track."""

    count: int
    latitude_range: tuple[float, float]
    longitude_range: tuple[float, float]


Places = RectilinearGrid | CurvilinearGrid | ScatteredPoints | None
"""None is for a series, which has the same value everywhere."""


@dataclass(frozen=True)
class RecordTimes:
    """When a file's records are, in seconds from the start of the year 0, as `timeline.seconds_of` counts them."""

    count: int
    stamps: tuple[int, ...]
    """Each record's local time, in the file's order. It is empty if `problem` is set.

    A gridded table has one record for each distinct time. A series has one for each row, so a stamp may repeat.
    Scattered points give just the first and the last stamp of each day that has any.
    """
    bounds: tuple[tuple[int, int], ...] | None = None
    """The start and the end of the interval that each record stands for, if the file states them."""
    calendar: str = "standard"
    """One of the values of `timeline.CALENDARS`."""
    precision: Literal["year", "month", "day", "second"] = "second"
    """How finely the file states a time. A record of "2004-07" has that month's start for its stamp."""
    absent_bounds: str | None = None
    """The name of the bounds that the file refers to and does not hold."""
    problem: str | None = None
    """Why the records have no dates, and the remedy. `time: climatology` and a dated file name can do without them."""
    cycle: tuple[float, ...] | None = None
    """With `problem`: the raw values of the axis, such as the months 1 to 12, by which a climatology is ordered."""
    by_level: tuple[str, tuple["RecordTimes", ...]] | None = None
    """For forecasts that overlap: the dimension of lead times, and the times at each position along it.

    That dimension is among `Variable.levels`. The other fields are those of position 0.
    """


@dataclass(frozen=True)
class Variable:
    name: str
    units: str = ""
    long_name: str = ""
    levels: dict[str, tuple[int, ...] | tuple[float, ...] | tuple[str, ...]] = field(default_factory=dict)
    """The values along each dimension besides time and place, such as depth; positions from 0 if it has none."""
    is_text: bool = False
    """Whether it holds text, such as a quality flag, which only an expression can use."""
    problem: str | None = None
    """The whole message to raise if it is used, as for a column of numbers with one slip."""


@dataclass(frozen=True)
class VariableGroup:
    """Variables of one file that have the same places and times."""

    variables: tuple[Variable, ...]
    places: Places
    times: RecordTimes | None
    """None where the variables have no time. They then have one record."""


@dataclass(frozen=True)
class FileContents:
    groups: tuple[VariableGroup, ...]
    """Maps or points come first, in the file's order. Coordinates and their bounds are no variables."""
    coordinates: dict[str, str] = field(default_factory=dict)
    """The file's own name for each of `latitude`, `longitude`, `time`, `year`, `month` and `day` that it has."""
    has_long_chunks: bool = False
    """Whether a chunk holds more than two years, so that decoding one year costs as much as decoding several."""
