"""The settings of `kind: mesh`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveInt

from datakiln.core.settings import DatasetSettings, Name, UserPath

Export = Annotated[Literal["memmap", "gns"], BeforeValidator(lambda name: str(name).strip().lower())]


class MeshSettings(DatasetSettings):
    """MeshGraphNets or GNS TFRecords, as one HDF5 file for each split."""

    kind: Literal["mesh"]
    source: UserPath = Field(
        description="A folder with `meta.json` (or GNS's `metadata.json`) and `<split>.tfrecord`; also `.tfrecords`, "
        "gzip, and shards such as `train.tfrecord-00000-of-00004`."
    )
    splits: tuple[Name, ...] | None = Field(
        default=None, min_length=1, description="The splits to convert. By default, those found."
    )
    fields: tuple[str, ...] | None = Field(
        default=None, min_length=1, description="The fields to keep. By default, all."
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
        default="native", description="Both give the same arrays. `tensorflow` needs the extra of that name."
    )
    statistics: bool = Field(default=True, description="Write `stats.json` from the `train` split.")
    exports: tuple[Export, ...] = Field(
        default=(), description="`memmap` for echowve/meshGraphNets_pytorch, and `gns` for geoelements/gns."
    )
