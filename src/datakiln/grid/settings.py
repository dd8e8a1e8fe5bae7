"""The settings of `kind: grid`."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, field_validator, model_validator

from datakiln.core.errors import did_you_mean
from datakiln.core.settings import Allowed, DatasetSettings, Name, Settings, SourcePath, UserPath
from datakiln.grid.format import CoordinateChannels, FillMethod, Scaler, TimeStep, Transform
from datakiln.grid.names import folded
from datakiln.grid.source_settings import Coordinates, GridChoice, PlainSource, SourceSettings, as_list, as_time_step
from datakiln.grid.splits import Dates, Split, as_split, first_day, last_day

MAX_LEADS = 1000

GridRisk = Literal[
    "overlapping_splits", "target_in_input", "future_in_input", "absent_channels", "repeated_values", "mixed_units"
]


def _as_patch(value: Any) -> Any:
    """Refuse what is no patch with one message, where pydantic would give one for each form that a patch can take."""
    if value == "whole":
        return value
    sides = list(value) if isinstance(value, list | tuple) else [value] * 2
    if len(sides) != 2 or not all(map(_is_count, sides)):
        raise ValueError("give a number of cells, at least 1, or `[rows, columns]`, or `whole`")
    return value


def _as_leads(value: Any) -> Any:
    leads = list(value) if isinstance(value, list | tuple) else [value]
    if value is not None and not (0 < len(leads) <= MAX_LEADS and all(map(_is_count, leads))):
        raise ValueError(f"give a number of steps ahead, at least 1, or a list of up to {MAX_LEADS:,} such numbers")
    return value


def _is_count(value: Any) -> bool:
    return str(value).strip().removesuffix(".0").isdecimal() and float(value) >= 1


def _in_lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_scalers(value: Any) -> Any:
    """Refuse what is no scaler with one message, where pydantic would give one for each form of the setting."""
    for name in map(_in_lower_case, value.values() if isinstance(value, dict) else [value]):
        if name not in get_args(Scaler):
            raise ValueError(f"{name!r} is no scaler. {did_you_mean(str(name), get_args(Scaler)).rstrip('.')}")
    return (
        {key: _in_lower_case(name) for key, name in value.items()} if isinstance(value, dict) else _in_lower_case(value)
    )


def _as_boxes(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


class HoldoutBox(Settings):
    """A region whose targets are kept from training. A cell is in it if its centre is, on the edge or inside."""

    latitude: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None, description="`[south, north]`. By default, all latitudes."
    )
    longitude: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None,
        description="`[west, east]`, in either convention; `[170, -170]` crosses the date line. By default, all "
        "longitudes.",
    )

    @model_validator(mode="after")
    def _is_a_region(self) -> Self:
        if self.latitude is None and self.longitude is None:
            raise ValueError("give `latitude: [south, north]`, `longitude: [west, east]`, or both")
        if self.latitude and self.latitude[0] > self.latitude[1]:
            raise ValueError(f"`latitude` goes from south to north. Write [{self.latitude[1]:g}, {self.latitude[0]:g}]")
        return self


class GridSettings(DatasetSettings):
    """Gridded files, series and scattered points, as a normalized cube and a patch index for each split."""

    kind: Literal["grid"]
    source: SourcePath | tuple[SourcePath, ...] | None = Field(
        default=None,
        description="Data that is on one grid and time step already: a file, a glob or a list of them, in NetCDF, "
        "GRIB, Zarr, GeoTIFF, feather, Parquet, CSV or TSV. A dataset has this or `sources`.",
    )
    sources: dict[Name, SourceSettings] | None = Field(
        default=None,
        min_length=1,
        description="Named sources, each with [settings of its own](#a-source-of-a-grid). Channels come in their "
        "order, after the coordinates.",
    )
    grid: GridChoice | None = Field(
        default=None,
        description="`{resolution: <degrees>}` or `{like: <source>}`, each with an optional `latitude: [south, north]` "
        "and `longitude: [west, east]`; or `{crs, resolution, x, y}`. By default, the grid that the sources share.",
    )
    mask: str | None = Field(
        default=None,
        description="A channel, which `columns` may leave out. Cells where it has no value in `train` are land, and "
        "missing in every channel but the coordinates. By default land is where nothing is observed.",
    )
    target: str | tuple[str, ...] = Field(
        description="The channel of the labels, or a list of them. Targets are the last channels, in that order."
    )
    splits: dict[Name, Annotated[Dates | tuple[Dates, ...] | dict[str, Any], BeforeValidator(as_split)]] = Field(
        min_length=1,
        description="`{name: [first, last]}`, both included. An end is a year, a month or a day, as in "
        "`[2006-04, 2008]`. A split may also be a list of such ranges, or `{from, to, every: 5, offset: 0}` in time "
        "steps, where `offset` may be a list. Every label lies inside its split. The normalizer is fitted on `train`.",
    )
    window: PositiveInt = Field(
        description="The time steps in a sample's input. Without `lead`, the labels are the targets at the last one."
    )
    lead: Annotated[PositiveInt | tuple[PositiveInt, ...] | None, BeforeValidator(_as_leads)] = Field(
        default=None,
        description="For forecasts: how many steps after the window's last one the labels lie, as a number or a list. "
        "Nothing in the input is then zeroed.",
    )
    forcings: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        default=(),
        description="With `lead`, channels that are known ahead: static maps, climatologies, and those derived from "
        "time and place alone. A sample gains a last item, with their values at the labels' steps.",
    )
    patch: Annotated[PositiveInt | tuple[PositiveInt, PositiveInt] | Literal["whole"], BeforeValidator(_as_patch)] = (
        Field(description="The cells along each side of a sample, or `[rows, columns]`, or `whole` for whole maps.")
    )
    wrap: bool = Field(
        default=False,
        description="Let patches cross the longitude seam: they start every `stride` cells around the circle. The "
        "longitudes must make a full circle.",
    )
    derived: dict[str, str] = Field(
        default_factory=dict,
        description="`{channel: expression}`, over channels, earlier derived ones, and `year`, `month`, `day`, `hour`, "
        "`day_of_year`, `latitude`, `longitude` and `insolation`. `lag(x, n)` is `x` from n steps before. They are "
        "worked out before `transform`, and placed before the targets.",
    )
    transform: dict[str, Annotated[Transform, BeforeValidator(_in_lower_case)]] = Field(
        default_factory=dict,
        description="`{channel: log10, log1p or anomaly}`, applied before the fit. `anomaly` subtracts the `train` "
        "mean of that cell and calendar month, and of that hour if a step is shorter than a day.",
    )
    fill: dict[str, Annotated[tuple[FillMethod, ...], BeforeValidator(as_list)]] = Field(
        default_factory=dict,
        description="`{channel: [climatology, nearest]}`: fill an input's missing values in that order, after the fit "
        "and never on land. `climatology` is the `train` mean of that cell and time of year, and `nearest` the nearest "
        "observed cell of the same step.",
    )
    holdout: Annotated[tuple[HoldoutBox, ...] | None, BeforeValidator(_as_boxes)] = Field(
        default=None,
        description="`{latitude: [south, north], longitude: [west, east]}`, either optional, or a list of such boxes. "
        "Targets in those cells reach no input, no label of `train` and no fit. In other splits they are labels.",
    )
    columns: tuple[str, ...] | None = Field(
        default=None,
        description="The channels, in order; the targets are put last. By default `year`, `month`, `latitude` and "
        "`longitude` (annual data has no `month`, daily data also has `day`), then the other numeric columns.",
    )
    norm_columns: tuple[str, ...] | None = Field(
        default=None, description="The channels to normalize. By default, all but the coordinates."
    )
    scaler: Annotated[Scaler | dict[str, Scaler], BeforeValidator(_as_scalers)] = Field(
        default="robust",
        description="scikit-learn's `RobustScaler`, `StandardScaler` or `MinMaxScaler`; or one for each channel, as in "
        "`{default: robust, tp: standard}`.",
    )
    stride: PositiveInt | None = Field(
        default=None, description="The cells from one patch to the next. By default half of `patch`, and at least 1."
    )
    add_history_target: bool = Field(
        default=True,
        description="Keep the targets' past in the input; without `lead`, their last step is zeroed. Otherwise the "
        "input has no target channel.",
    )
    target_scale: FiniteFloat = Field(
        default=1.0, gt=0, description="A factor on each target, before the cap and the fit. The inverse undoes it."
    )
    target_upper: FiniteFloat | None = Field(
        default=None, description="A cap on each target, after `target_scale`, and before `transform` and the fit."
    )
    missing_values: tuple[FiniteFloat, ...] = Field(
        default=(), description="Numbers that stand for a missing value, such as `-999`."
    )
    min_label_fraction: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="The share of a `train` patch's labels that must exist for it to be indexed; 0 keeps every patch. "
        "By default one label is enough. Other splits index every patch with any observed value.",
    )
    normalizer: UserPath | None = Field(
        default=None,
        description="A saved `normalizer.json` to use in place of a fit, to prepare new data for a trained model. "
        "It sets the channels, the axes, the mask, the transforms and the scaling; `train` and the targets may then be "
        "absent.",
    )
    coordinates: Coordinates = Field(
        default_factory=Coordinates,
        description="`{latitude: ..., longitude: ..., time: ...}`, or `year`, `month` and `day` in place of `time`. "
        "By default they are found by name, in any letter case: `lat`, `lon`, `time`, `date` and the like.",
    )
    coordinate_channels: CoordinateChannels = Field(
        default="values",
        description="With `indices`, the latitude and longitude channels hold positions from 0, for models that "
        "embed them. With `none` there are no coordinate channels.",
    )
    time_step: Annotated[TimeStep, BeforeValidator(as_time_step)] = Field(
        default="month",
        description="The time between two steps: `year`, `month`, `day`, or hours that divide a day, such as `6h`.",
    )
    legacy: bool = Field(
        default=False,
        description="Reproduce the numbers of `ocean_mmap.py`, faults included, for checkpoints trained on them.",
    )

    allow: Allowed[GridRisk] = Field(
        default=(),
        description="What is meant, although it is [refused by default](../docs/reference/checks.md): "
        "`overlapping_splits`, "
        "`target_in_input`, `future_in_input`, `absent_channels`, `repeated_values` or `mixed_units`.",
    )

    @field_validator("derived")
    @classmethod
    def _without_spaces(cls, derived: dict[str, str]) -> dict[str, str]:
        return {name.strip(): text for name, text in derived.items()}

    @property
    def scalers(self) -> dict[str, Scaler]:
        """The setting `scaler`, by channel. It has a `default`."""
        return {"default": "robust", **(self.scaler if isinstance(self.scaler, dict) else {"default": self.scaler})}

    @property
    def all_sources(self) -> dict[str, SourceSettings]:
        """The sources by name, with the dataset's defaults filled in. The setting `source` is one named `source`."""
        plain = PlainSource.model_construct(path=self.source or (), shift="0h" if self.legacy else None)
        defaults = {"coordinates": self.coordinates, "missing_values": self.missing_values}
        return {
            name: source.model_copy(update={key: defaults[key] for key in defaults if getattr(source, key) is None})
            for name, source in (self.sources or {"source": plain}).items()
        }

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(name.strip() for name in ([self.target] if isinstance(self.target, str) else self.target))

    @property
    def leads(self) -> tuple[int, ...]:
        """The steps ahead of each label; empty without `lead`."""
        return (self.lead,) if isinstance(self.lead, int) else self.lead or ()

    @property
    def all_splits(self) -> dict[str, Split]:
        """The splits by name, in the order of their dates."""
        splits = sorted((name, Split.of(setting)) for name, setting in self.splits.items())
        return dict(sorted(splits, key=lambda named: (first_day(named[1].dates[0]), last_day(named[1].dates[1]))))

    @model_validator(mode="after")
    def _each_named_once(self) -> Self:
        if not self.targets:
            raise ValueError("`target` is an empty list. Name the channel to predict")
        lists: dict[str, Any] = {"target": self.targets, "lead": self.leads, "forcings": self.forcings}
        lists |= {"derived": self.derived, "transform": self.transform, "fill": self.fill}
        for key, entries in lists.items():
            names = [folded(str(entry)) for entry in entries]
            if len(set(names)) < len(names):
                raise ValueError(f"`{key}` has `{max(names, key=names.count)}` twice. Remove one")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.source is None) == (self.sources is None):
            raise ValueError("give either `source`, the path of data on one grid, or `sources`, which names several")
        if self.legacy and self.sources:
            raise ValueError("`legacy` is for one `source`. Remove it, or merge the sources into one table")
        if "train" not in self.splits and self.normalizer is None:
            raise ValueError("`splits` needs `train`, the years to fit on. To use an earlier fit, set `normalizer`")
        if self.legacy and self.time_step != "month":
            raise ValueError("`legacy` is for monthly data. Remove it, or remove `time_step`")
        if self.forcings and not self.leads:
            raise ValueError("`forcings` are values at the steps of a forecast's labels. Set `lead`, or remove them")
        if self.legacy and any(split != Split((split.dates,)) for split in self.all_splits.values()):
            raise ValueError("`legacy` takes one range of dates for each split. Remove it, or give `[first, last]`")
        for key in ("mask", "derived", "transform", "holdout", "fill") if self.legacy else ():
            if getattr(self, key):
                raise ValueError(f"`legacy` gives the numbers of `ocean_mmap.py`, which has no `{key}`. Remove either")
        return self
