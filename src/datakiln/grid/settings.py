"""The settings of `kind: grid`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, field_validator, model_validator

from datakiln.core.settings import DatasetSettings, Name, UserPath
from datakiln.grid.format import TimeStep
from datakiln.grid.sources.settings import Coordinates, GridChoice, SourceSettings, as_time_step


def _as_years(value: Any) -> Any:
    """Take `2001`, `[2001]` and `1990-2015` for what they mean."""
    years = re.split(r"\s*[-,]\s*", str(value).strip("[] ")) if isinstance(value, str | int) else value
    if isinstance(years, list | tuple) and len(years) not in (1, 2):
        raise ValueError("give a first and a last year, such as [1990, 2015]")
    return [years[0], years[-1]] if isinstance(years, list | tuple) else years


Years = Annotated[tuple[int, int], BeforeValidator(_as_years)]


class GridSettings(DatasetSettings):
    """Gridded files, series and scattered points, as a normalized cube and a patch index for each split."""

    kind: Literal["grid"]
    source: UserPath | tuple[UserPath, ...] | None = Field(
        default=None,
        description="Data that is on one grid and time step already: a file, a glob or a list of them, in NetCDF, "
        "GRIB, Zarr, feather, Parquet, CSV or TSV. A dataset has this or `sources`.",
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
        "and `longitude: [west, east]`. By default, the grid that the sources share.",
    )
    mask: str | None = Field(
        default=None,
        description="A channel, which `columns` may leave out. Cells where it has no value in `train` are land, and "
        "missing in every channel but the coordinates. By default land is where nothing is observed.",
    )
    target: str = Field(description="The column of the labels. It is always the last channel.")
    splits: dict[Name, Years] = Field(
        min_length=1,
        description="`{name: [first_year, last_year]}`, both years included. The normalizer is fitted on `train`.",
    )
    window: PositiveInt = Field(description="The time steps in a sample. The label is the target at the last one.")
    patch: PositiveInt = Field(description="The cells along each side of a sample.")
    columns: tuple[str, ...] | None = Field(
        default=None,
        description="The channels, in order; the target is put last. By default `year`, `month`, `latitude` and "
        "`longitude` (annual data has no `month`, daily data also has `day`), then the other numeric columns.",
    )
    norm_columns: tuple[str, ...] | None = Field(
        default=None, description="The channels to normalize. By default, all but the coordinates."
    )
    scaler: Literal["robust", "standard", "minmax"] = Field(
        default="robust", description="scikit-learn's `RobustScaler`, `StandardScaler` or `MinMaxScaler`."
    )
    stride: PositiveInt | None = Field(
        default=None, description="The cells from one patch to the next. By default half of `patch`, and at least 1."
    )
    add_history_target: bool = Field(
        default=True,
        description="Keep the target's past in the input, with its last step zeroed. Otherwise the input has no "
        "target channel.",
    )
    target_scale: FiniteFloat = Field(
        default=1.0, gt=0, description="A factor on the target, before the cap and the fit. The inverse undoes it."
    )
    target_upper: FiniteFloat | None = Field(
        default=None, description="A cap on the target, after `target_scale` and before the fit."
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
        "It sets the channels, the axes and the scaling; `train` and the target column may then be absent.",
    )
    coordinates: Coordinates = Field(
        default_factory=Coordinates,
        description="`{latitude: ..., longitude: ..., time: ...}`, or `year`, `month` and `day` in place of `time`. "
        "By default they are found by name, in any letter case: `lat`, `lon`, `time`, `date` and the like.",
    )
    coordinate_channels: Literal["values", "indices"] = Field(
        default="values",
        description="With `indices`, the latitude and longitude channels hold positions from 0, for models that "
        "embed them.",
    )
    time_step: Annotated[TimeStep, BeforeValidator(as_time_step)] = Field(
        default="month",
        description="The time between two steps: `year`, `month`, `day`, or hours that divide a day, such as `6h`.",
    )
    legacy: bool = Field(
        default=False,
        description="Reproduce the numbers of `ocean_mmap.py`, faults included, for checkpoints trained on them.",
    )

    @field_validator("splits")
    @classmethod
    def _years_in_order(cls, splits: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        for name, (first, last) in splits.items():
            if first > last:
                raise ValueError(f"`{name}` ends before it begins. Write [{last}, {first}]")
        return splits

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
        return self
