"""The settings of one of a grid dataset's `sources`, and of the `grid` that they are brought onto."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, field_validator, model_validator

from datakiln.core.settings import Settings, SourcePath, storage_options_field
from datakiln.grid.format import Aggregation, Quantity, RegridMethod, TimeRole

_SECONDS_IN = {
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
}
_STEP_SPELLINGS = {
    "hour": "1h",
    "hourly": "1h",
    "24h": "day",
    "1d": "day",
    "daily": "day",
    "monthly": "month",
    "yearly": "year",
    "annual": "year",
}


def as_time_step(value: Any) -> Any:
    """Take `6H`, `6 hours` and `daily` for what they mean."""
    if not isinstance(value, str):
        return value
    word = re.sub(r"^(\d+)[\s-]*(hr?|hours?|hourly)$", r"\1h", value.strip().lower())
    return _STEP_SPELLINGS.get(word, word)


def duration_seconds(text: str) -> int:
    """Return the length of a duration such as `-1h`, `12 hours` or `5h30min`."""
    spelled = text.lower().replace(" ", "")
    terms = re.findall(r"(\d+\.?\d*)([a-z]+)", spelled)
    if not re.fullmatch(r"[-+]?(\d+\.?\d*[a-z]+)+", spelled) or any(unit not in _SECONDS_IN for _, unit in terms):
        raise ValueError(f"{text!r} is no duration. Write a number and `d`, `h`, `min` or `s`, such as `-1h`")
    seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in terms)
    if seconds > 1000 * 366 * 86400:
        raise ValueError(f"{text!r} is more than a thousand years. Correct it")
    return round(-seconds if spelled.startswith("-") else seconds)


def _checked_duration(text: str) -> str:
    duration_seconds(text)
    return text


def as_list(value: Any) -> Any:
    """Take one name or number for a list of it."""
    return [value] if isinstance(value, str | int | float) else value


class Coordinates(Settings):
    """Names the columns or variables that hold places and times, where their names do not tell."""

    latitude: str | None = Field(default=None, description="The column of latitudes.")
    longitude: str | None = Field(default=None, description="The column of longitudes.")
    time: str | None = Field(default=None, description="The column of dates or timestamps.")
    year: str | None = Field(default=None, description="The column of years, in place of `time`.")
    month: str | None = Field(default=None, description="The column of months, 1 to 12, in place of `time`.")
    day: str | None = Field(default=None, description="The column of days of the month, in place of `time`.")

    @model_validator(mode="after")
    def _one_kind_of_time(self) -> Self:
        if self.time and (self.year or self.month or self.day):
            raise ValueError("name either `time`, or `year`, `month` and `day`")
        return self


class StatedQuantity(Settings):
    """What a variable's values are, in place of what its files say."""

    quantity: Quantity
    length: Annotated[str, AfterValidator(_checked_duration)] | None = None
    """Of a total's interval, which ends at its timestamp."""
    reset: Literal["daily", "never"] | None = None
    """When a running total begins anew; `daily` is after 00 UTC."""

    @model_validator(mode="before")
    @classmethod
    def _from_one_word(cls, value: Any) -> Any:
        """Take `class`, `{total: 1h}` and `{running_total: daily}`."""
        match value:
            case {"total": length} if len(value) == 1:
                return {"quantity": "total", "length": length}
            case {"running_total": reset} if len(value) == 1:
                return {"quantity": "running_total", "reset": reset}
            case {"quantity": _}:
                return value
            case dict():
                raise ValueError("give a word such as `class`, or `{total: 1h}`, or `{running_total: daily}`")
        return {"quantity": value}

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.length is not None and duration_seconds(self.length) <= 0:
            raise ValueError("a total's interval must be longer than 0, such as `1h`")
        return self


class GridChoice(Settings):
    """The grid that a dataset's sources are brought onto."""

    resolution: FiniteFloat | None = Field(
        default=None, gt=0, description="The side of a cell, in degrees or in the unit of `crs`."
    )
    like: str | None = Field(default=None, description="The source whose grid to take.")
    latitude: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None,
        description="`[south, north]`. With `resolution` these are the outer edges, by default -90 and 90. With "
        "`like` they keep the cells whose centres lie between them.",
    )
    longitude: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None,
        description="`[west, east]`, likewise; by default -180 and 180. The axis is labelled as given, so "
        "`[120, 290]` is the Pacific in one piece.",
    )

    crs: str | None = Field(
        default=None,
        description="A projection, such as `EPSG:3413` or a PROJ string. It needs `resolution`, `x` and `y`.",
    )
    x: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None,
        description="`[least, greatest]` in the projection's unit. With `crs` these are the outer edges. With "
        "`like` they keep the cells whose centres lie between them.",
    )
    y: tuple[FiniteFloat, FiniteFloat] | None = Field(default=None, description="Likewise.")

    @field_validator("latitude")
    @classmethod
    def _south_to_north(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and not -90 <= ends[0] < ends[1] <= 90:
            raise ValueError("give [south, north], between -90 and 90, such as [-60, 60]")
        return ends

    @field_validator("longitude")
    @classmethod
    def _west_to_east(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and not (0 < ends[1] - ends[0] <= 360 and abs(ends[0]) <= 720):
            across = f" Across the seam, write [{ends[0]:g}, {ends[1] + 360:g}]" if -360 < ends[1] - ends[0] < 0 else ""
            raise ValueError(f"give [west, east], with east up to 360 degrees above west.{across}")
        return ends

    @model_validator(mode="after")
    def _one_kind_of_grid(self) -> Self:
        if (self.resolution is None) == (self.like is None):
            raise ValueError("give either `resolution`, in degrees, or `like`, the name of a source")
        if self.crs and not (self.resolution and self.x and self.y):
            raise ValueError("`crs` needs `resolution`, `x` and `y`, in the projection's unit")
        if (self.x or self.y) and (self.latitude or self.longitude or not (self.crs or self.like)):
            raise ValueError(
                "`x` and `y` bound a projection, with `crs` or `like`, in place of `latitude` and `longitude`"
            )
        return self


class SourceSettings(Settings):
    """One product: its files, the channels to make of them, and how to bring them onto the grid and time step."""

    keeps_table_axes: ClassVar[bool] = False
    """Whether its grid has the axes that a table of its cells would have, and is not put into one piece."""
    has_one_record_per_step: ClassVar[bool] = False
    """Whether a record counts in one step only, and all rows of its tables in one step make one map."""

    path: SourcePath | tuple[SourcePath, ...] = Field(
        description="A file, a glob or a list of them. `{year}`, `{month}`, `{day}` and `{hour}` match digits, and "
        "date a file that has at most one record, in place of what it says itself."
    )
    storage_options: dict[str, Any] = storage_options_field()
    variables: Annotated[tuple[str, ...] | dict[str, str] | None, BeforeValidator(as_list)] = Field(
        default=None,
        description="A list of names, or `{channel: name or expression}`. The variables of one expression may lie in "
        "different files. By default, all.",
    )
    select: dict[str, FiniteFloat | str | tuple[FiniteFloat | str, ...]] = Field(
        default_factory=dict,
        description="`{dimension: value or list}`, such as a depth. Integer axes match exactly, and others by the "
        "nearest value within 2%. A list makes one channel for each: `o3_85000`, `o3_50000`.",
    )
    where: str | None = Field(default=None, description="An expression. Values where it is false are missing.")
    quantities: dict[str, StatedQuantity] = Field(
        default_factory=dict,
        description="`{variable or channel: plain, class, angle, total or running_total}`, in place of what the files "
        "say. Without bounds, write `{total: 1h}` with the interval, or `{running_total: daily}` or `never` with the "
        "reset.",
    )
    units: dict[str, str] = Field(
        default_factory=dict,
        description="`{variable: unit}`. Each file's values are converted to it, before `where` and expressions.",
    )
    aggregate: Aggregation | None = Field(
        default=None,
        description="`mean`, `sum`, `min`, `max` or `first` (the record at the step's start). Without it, several "
        "records in one step are an error, and points are averaged.",
    )
    regrid: RegridMethod | None = Field(
        default=None,
        description="`conservative`, `bilinear` or `nearest`. By default `conservative` where the source "
        "is at least as fine as the grid on both axes, else `bilinear`. A source that is on the grid is copied.",
    )
    time: TimeRole | None = Field(
        default=None,
        description="`static`; `climatology` (12 months, or the days of a year, repeated every year); or `yearly`, "
        "`monthly` or `daily` (a record holds for every step of its year, month or day). By default records are "
        "dated, and a file without time is static.",
    )
    shift: Annotated[str, AfterValidator(_checked_duration)] | None = Field(
        default=None,
        description="A duration added to every timestamp, such as `-1h` for means that are stamped with their end. "
        "`0h` says that doubtful timestamps are right.",
    )
    points: bool = Field(
        default=False,
        description="The source holds scattered observations, in a table or a CF trajectory or station file. Each "
        "goes to the cell and step that contain it.",
    )
    keep: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="With `points`, columns to carry into `read_rows`, such as the cruise. A cell and step gets the "
        "value of most of its observations.",
    )
    min_cell_coverage: float = Field(
        default=0, ge=0, le=1, description="The share of a cell's area that must be observed. At 0, any part is enough."
    )
    min_time_coverage: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="With `aggregate`, the share of a step that must have records; below it the step is absent. By "
        "default 0.8, and 1 for `sum`.",
    )
    overlap: Literal["error", "first", "last", "both"] = Field(
        default="error",
        description="`first` or `last`: which file wins where two give the same record, in the order of `path`, then "
        "of names. `both` keeps records that two files stamp differently in one day, for `aggregate`.",
    )
    optional: bool = Field(
        default=False,
        description="Steps that this source lacks are no gaps: its channels are just missing there.",
    )
    valid_range: bool = Field(default=True, description="`false` ignores the limits that a file states for its values.")
    coordinates: Coordinates | None = Field(
        default=None, description="As for the dataset, whose setting is the default."
    )
    missing_values: tuple[FiniteFloat, ...] | None = Field(
        default=None, description="As for the dataset, whose setting is the default."
    )

    @property
    def shift_seconds(self) -> int:
        """The setting `shift`, in seconds."""
        return duration_seconds(self.shift or "0s")

    def advice(self, setting: str) -> str:
        """Return a phrase that tells how to give this source a setting, such as "aggregate: mean"."""
        return f"set `{setting}` on the source"

    @model_validator(mode="before")
    @classmethod
    def _path_alone(cls, value: Any) -> Any:
        """Take `sst: data/*.nc` for a source with every default."""
        return {"path": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.variables is not None and not self.variables:
            raise ValueError("`variables` is empty. Name at least one, or leave it out to take all")
        if self.min_time_coverage is not None and self.aggregate is None and not self.points:
            raise ValueError("`min_time_coverage` applies only with `aggregate`. Set that, or remove it")
        if self.keep and not self.points:
            raise ValueError("`keep` carries columns of scattered observations. Set `points: true`, or remove it")
        for key in ("regrid", "min_cell_coverage", "min_time_coverage") if self.points else ():
            if getattr(self, key):
                raise ValueError(f"`{key}` does not apply to `points`, which go to the cell that holds them. Remove it")
        return self


class PlainSource(SourceSettings):
    """The entry of `sources` that the setting `source` stands for."""

    keeps_table_axes: ClassVar[bool] = True
    has_one_record_per_step: ClassVar[bool] = True

    def advice(self, setting: str) -> str:
        return f"replace `source` by `sources: {{data: {{path: ..., {setting}}}}}`"
