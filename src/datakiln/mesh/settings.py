"""The settings of `kind: mesh`."""

import math
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Discriminator, Field, PositiveInt, Tag, field_validator

from datakiln.core.settings import DatasetSettings, Name, UserPath
from datakiln.mesh.format import can_name_a_field


def _form_of(value: Any) -> str:
    """Choose a setting's form by what was typed, so that an error speaks of that form alone."""
    return "mapping" if isinstance(value, dict) else "list"


Export = Annotated[Literal["memmap", "gns"], BeforeValidator(lambda name: str(name).strip().lower())]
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
NodeType = Annotated[int, Field(ge=0, lt=2**31)]
CellTypeName = Literal["line", "triangle", "quadrilateral", "tetrahedron", "pyramid", "wedge", "hexahedron"]


class MeshSettings(DatasetSettings):
    """A solver's runs, or the TFRecords of MeshGraphNets or GNS, as one HDF5 file for each split."""

    kind: Literal["mesh"]
    source: UserPath | Annotated[tuple[UserPath, ...], Field(min_length=1)] = Field(
        description="A path, a glob or a list, of which each match is one run: a `.pvd`, `.xdmf`, `.vtkhdf`, `.case`, "
        "`.foam`, `.npz` or `.h5` file, one VTK file, or a folder of numbered VTK files. Or a folder with `meta.json` "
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
        "`{name: [components]}`.",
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

    @field_validator("splits", "fields", mode="before")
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
        shares = [each for each in splits.values() if isinstance(each, float)] if isinstance(splits, dict) else []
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
