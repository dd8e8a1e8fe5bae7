"""The settings of `kind: mesh`."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from datakiln.core.settings import AS_TEXT, OR_ADDRESS, Allowed, DatasetSettings, Name, Settings, SourcePath
from datakiln.mesh.format import can_name_a_field


def _form_of(value: Any) -> str:
    """Choose a setting's form by what was typed, so that an error speaks of that form alone."""
    return "mapping" if isinstance(value, dict | Settings) else "list"


def _as_list(value: Any) -> Any:
    """Take a single value for a list of one."""
    return value if value is None or isinstance(value, list | tuple) else [value]


_IN_ANY_CASE = BeforeValidator(lambda name: str(name).strip().lower())
Export = Annotated[Literal["memmap", "gns"], _IN_ANY_CASE]
Derived = Annotated[Literal["normal", "size", "distance"], _IN_ANY_CASE]
Texts = Annotated[tuple[str, ...], Field(min_length=1)]
Splits = Annotated[
    Annotated[tuple[Name, ...], Field(min_length=1), Tag("list")]
    | Annotated[dict[Name, float | str | Texts], Field(min_length=1), Tag("mapping")],
    Discriminator(_form_of),
]
FieldChoice = Annotated[
    Annotated[Texts, Tag("list")] | Annotated[dict[str, str | Texts], Field(min_length=1), Tag("mapping")],
    Discriminator(_form_of),
]
Exclusions = Annotated[
    Annotated[tuple[str, ...], Tag("list")]
    | Annotated[dict[Name, Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_as_list)]], Tag("mapping")],
    Discriminator(_form_of),
]
NodeType = Annotated[int, Field(ge=0, lt=2**31)]
CellTypeName = Literal["line", "triangle", "quadrilateral", "tetrahedron", "pyramid", "wedge", "hexahedron"]


class TimeRange(Settings):
    """The frames to keep, by the solver's time. Frames without times go by the numbers of their files, or their own."""

    model_config = ConfigDict(serialize_by_alias=True)

    start: float | None = Field(default=None, alias="from", description="The earliest time to keep.")
    to: float | None = Field(default=None, description="The latest time to keep.")
    every: PositiveInt = Field(default=1, description="Keep one in so many of those frames, from the first on.")


Times = Annotated[
    Annotated[Literal["all", "last"], Tag("list")] | Annotated[TimeRange, Tag("mapping")], Discriminator(_form_of)
]


class ParameterSource(Settings):
    """Where numbers that describe a whole run are found: in a `table` with a `key`, or in a `file` for each run."""

    table: SourcePath | None = Field(default=None, description="A CSV file with a row for each run.")
    key: Texts | None = Field(
        default=None, description="The table's column that names the run, or one column for each placeholder."
    )
    file: SourcePath | None = Field(
        default=None, description="A path with the placeholders of `source`: a CSV file of one row, or a JSON object."
    )
    columns: Texts | None = Field(default=None, description="The columns to keep; by default, all that hold numbers.")

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.table is None) == (self.file is None) or (self.table is None) != (self.key is None):
            raise ValueError("write either `{table: params.csv, key: run}` or `{file: 'runs/{run}/params.json'}`")
        return self


class MeshSettings(DatasetSettings):
    """A solver's runs, or the TFRecords of MeshGraphNets or GNS, as one HDF5 file for each split."""

    kind: Literal["mesh"]
    source: SourcePath | Annotated[tuple[SourcePath, ...], Field(min_length=1)] = Field(
        description="A path, a pattern or a list, of which each match is one run: an OpenFOAM case, a VTK file or a "
        "folder of numbered ones, a `.pvd`, a file of XDMF, VTKHDF, EnSight, Exodus, CGNS, Fluent, Tecplot, STL or "
        "PLY, or an `.npz` or `.h5`. `{name}` matches part of a name, and names the run. Or a folder with `meta.json` "
        "(or GNS's `metadata.json`) and `<split>.tfrecord`; also `.tfrecords`, gzip, zlib, and shards such as "
        "`train.tfrecord-00000-of-00004`."
    )
    splits: Splits | None = Field(
        default=None,
        description="For runs, `{name: share}` or `{name: glob of runs}`; by default all are `train`. For TFRecords, "
        "a list of the splits to convert; by default, those found.",
    )
    fields: FieldChoice | None = Field(
        default=None,
        description="The fields to keep; by default, all. For runs also `{name: source field}` or "
        "`{name: [components]}`, where `U.z` is one component of a vector.",
    )
    dimensions: Literal[2, 3] = Field(
        default=3,
        description="For runs. 2 drops z from positions and from vectors, and needs a mesh that is flat or one cell "
        "thick.",
    )
    node_types: Annotated[dict[str, NodeType], Field(min_length=1)] | None = Field(
        default=None,
        description="For runs. `{boundary name or pattern: number}` makes the field `node_type`. Other nodes are 0, "
        "and later entries win.",
    )
    times: Times | None = Field(
        default=None,
        description="For runs. `all`, `last`, or `{from: 0.5, to: 2, every: 10}`. By default a steady OpenFOAM case "
        "is its last iteration, and any other run is all its frames.",
    )
    exclude: Exclusions = Field(
        default=(), description="Globs of the runs to leave out. For TFRecords, `{split: [numbers of trajectories]}`."
    )
    location: Literal["nodes", "cells"] = Field(
        default="nodes",
        description="For runs. With `cells`, values on cells stay as solved, `mesh_pos` holds the cells' centres, "
        "and edges join cells that share a face.",
    )
    regions: Texts | None = Field(
        default=None, description="For runs. Names or patterns of the regions, blocks or boundaries to keep."
    )
    parameters: Annotated[tuple[ParameterSource, ...], BeforeValidator(_as_list)] = Field(
        default=(), description="For runs. Tables or files of numbers that describe a whole run; one, or a list."
    )
    geometry: Annotated[tuple[Annotated[str, OR_ADDRESS, AS_TEXT], ...], Field(min_length=1)] | None = Field(
        default=None,
        description="For runs. What `distance` is measured to: a surface file, with the placeholders of `source`, "
        "or names or patterns of boundaries.",
    )
    derived: tuple[Derived, ...] = Field(
        default=(), description="For runs. Fields to work out from the mesh: `normal`, `size` and `distance`."
    )
    allow: Allowed[Literal["diverged_runs", "duplicate_runs", "mixed_time_steps"]] = Field(
        default=(),
        description="What you mean, though it would be refused: `diverged_runs`, `duplicate_runs`, `mixed_time_steps`.",
    )
    cell_type: CellTypeName | None = Field(
        default=None,
        description="The type of the cells in TFRecords, `.npz` and `.h5`, which state none. By default it follows "
        "from their corners.",
    )
    limit: PositiveInt | None = Field(
        default=None, description="Keep only so many trajectories of each split: the first."
    )
    static: Literal["virtual", "tiled"] = Field(
        default="virtual",
        description="`virtual` stores a static field once, and it reads as one copy for each frame. `tiled` stores "
        "those copies.",
    )
    compression: Literal["none", "gzip"] = Field(default="none", description="`gzip` compresses each frame by itself.")
    reader: Literal["native", "tensorflow"] = Field(
        default="native",
        description="For TFRecords. Both give the same arrays. `tensorflow` needs the extra of that name.",
    )
    statistics: bool = Field(default=True, description="Write `stats.json` from the `train` split.")
    exports: tuple[Export, ...] = Field(
        default=(), description="`memmap` for echowve/meshGraphNets_pytorch, and `gns` for geoelements/gns."
    )

    @field_validator("splits", "fields", "exclude", mode="before")
    @classmethod
    def _one_name_is_a_list(cls, value: Any) -> Any:
        is_name = isinstance(value, str | int | float) and not isinstance(value, bool)
        return [value] if is_name and str(value).strip().lower() not in ("none", "null") else value

    @field_validator("dimensions", mode="before")
    @classmethod
    def _two_or_three(cls, value: Any) -> int:
        if (digit := str(value).strip().lower().removesuffix("d").removesuffix("-")) not in ("2", "3"):
            raise ValueError(f"it is 2 or 3, not {value!r:.40}")
        return int(digit)

    @field_validator("splits")
    @classmethod
    def _shares_make_a_whole(cls, splits: Any) -> Any:
        shares = [rule for rule in splits.values() if isinstance(rule, float)] if isinstance(splits, dict) else []
        if shares and not (min(shares) > 0 and any(math.isclose(sum(shares), to, rel_tol=0.011) for to in (1, 100))):
            raise ValueError(
                f"the shares must be above 0 and add up to 1, and they are {', '.join(map('{:g}'.format, shares))}. "
                "If one is the name of a run, put it in quotes"
            )
        return splits

    @field_validator("fields")
    @classmethod
    def _new_names_fit_hdf5(cls, fields: Any) -> Any:
        for name in fields if isinstance(fields, dict) else ():
            if not can_name_a_field(name):
                raise ValueError(f"{name!r} cannot name a field in HDF5. Choose a name without `/`")
        return fields
