"""Tables that describe a built mesh dataset, for `datakiln inspect` and the report."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from datakiln.core.description import TextTable
from datakiln.mesh.read.split_file import SplitFile
from datakiln.mesh.wording import first_few


def describe_split_file(path: Path) -> list[TextTable] | None:
    """Describe one split's HDF5 file, or return None if `path` is not one."""
    try:
        return split_tables({path.stem: SplitFile(path)}) if path.suffix == ".h5" and path.is_file() else None
    except KeyError:
        return None


def split_tables(splits: Mapping[str, SplitFile]) -> list[TextTable]:
    """Return a table of the splits' sizes, and one of the fields of the first trajectory."""
    name, file = next(iter(splits.items()))
    sizes = [(split, f"{len(each):,}", f"{each.frames(0):,}") for split, each in splits.items()]
    fields = [(field, file.kinds[field], str(each.dtype), shape_text(each.shape)) for field, each in file[0].items()]
    return [
        TextTable("Splits", sizes, ("split", "trajectories", "frames of the first")),
        TextTable(f"Fields of the first trajectory of {name}", fields, ("field", "kind", "dtype", "shape")),
    ]


def statistics_tables(path: Path) -> list[TextTable]:
    """Return the content of a `stats.json` as tables, without the differences of static fields, which are 0."""
    statistics = json.loads(path.read_bytes())
    sizes = [(name, _range_text(each["min"], each["max"])) for name, each in statistics["sizes"].items()]
    if "cell_type" in statistics:
        sizes.append(("cell type", statistics["cell_type"]))
    if "node_types" in statistics:
        sizes.append(
            ("node types", ", ".join(f"{count:,} of type {kind}" for kind, count in statistics["node_types"].items()))
        )
    moments = {
        (name, order): each
        for name, orders in statistics.get("fields", {}).items()
        for order, each in orders.items()
        if order == "value" or any(each["std"]) or any(each["mean"])
    }
    if "edges" in statistics:
        moments["edges", "offset, length"] = statistics["edges"]
    rows = [(*key, _numbers_text(each["mean"]), _numbers_text(each["std"])) for key, each in moments.items()]
    return [TextTable("Sizes in train", sizes), TextTable("Statistics of train", rows, ("field", "of", "mean", "std"))]


def shape_text(shape: tuple[int | None, ...]) -> str:
    """Spell a shape as in "600 x any x 2"."""
    return " x ".join("any" if size in (None, -1) else str(size) for size in shape)


def _range_text(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _numbers_text(values: list[Any]) -> str:
    return first_few(["none" if value is None else f"{value:.4g}" for value in values], 6)
