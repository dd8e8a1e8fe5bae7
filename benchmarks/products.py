"""Synthetic gridded products, ship tracks and a solver's case, in the formats and chunks that their makers use."""

from pathlib import Path

import eccodes
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from pyarrow import csv

LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
ALOFT = ("t", "u", "v", "q", "z")


def weather(shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    """Smooth maps with noise, as (..., rows, columns), which compress about as real ones do."""
    rows, columns = np.indices(shape[-2:], np.float32, sparse=True)
    noise = np.random.default_rng(seed).random(shape, np.float32)
    return (280 + 20 * np.sin(rows * np.float32(3 / shape[-2])) + np.sin(columns / 9) + noise).round(2)


def globe(times: pd.DatetimeIndex, resolution: float, seed: int = 0, levels: bool = False) -> xr.Dataset:
    """One variable `t`, or five on thirteen levels."""
    axes = {"time": times, **({"level": LEVELS} if levels else {})}
    axes |= {
        "latitude": np.arange(-90 + resolution / 2, 90, resolution),
        "longitude": np.arange(resolution / 2, 360, resolution),
    }
    shape = tuple(map(len, axes.values()))
    return xr.Dataset(
        {name: (list(axes), weather(shape, seed + number)) for number, name in enumerate(ALOFT if levels else "t")},
        axes,
    )


def write_ocean_year(path: Path, year: int) -> None:
    """A year on 292 x 362 curvilinear cells with corners and land, as an ocean model of one degree writes it."""
    rows, columns = np.meshgrid(np.linspace(-78, 86, 293), np.linspace(0, 360, 363), indexing="ij")
    nodes = rows + 3 * np.sin(np.radians(columns)) * np.cos(np.radians(rows)), columns + 5 * np.sin(np.radians(rows))
    north, east = (np.stack([own[:-1, :-1], own[:-1, 1:], own[1:, 1:], own[1:, :-1]], -1) for own in nodes)
    values = weather((12, 292, 362), year)
    values[:, np.sin(np.radians(3 * east[..., 0])) * np.cos(np.radians(2 * north[..., 0])) > 0.4] = np.nan
    times = pd.date_range(f"{year}-01-01", periods=12, freq="MS") + pd.Timedelta(days=14)
    places = {
        name: (("j", "i"), corners.mean(-1), {"units": f"degrees_{way}", "bounds": f"{name}_bnds"})
        for name, corners, way in (("lat", north, "north"), ("lon", east, "east"))
    }
    bounds = {"lat_bnds": (("j", "i", "nv"), north), "lon_bnds": (("j", "i", "nv"), east)}
    xr.Dataset({"t": (("time", "j", "i"), values), **bounds}, {"time": times, **places}).to_netcdf(
        path, encoding={"t": {"_FillValue": 1e20}}
    )


def write_grib(path: Path, times: pd.DatetimeIndex, seed: int = 0) -> None:
    """65 messages for each time, of 1.5 degrees and 16 bits."""
    message = eccodes.codes_grib_new_from_samples("regular_ll_pl_grib2")
    grid = {
        "Ni": 240,
        "Nj": 121,
        "iDirectionIncrementInDegrees": 1.5,
        "jDirectionIncrementInDegrees": 1.5,
        "bitsPerValue": 16,
    }
    grid |= {
        "latitudeOfFirstGridPointInDegrees": 90,
        "latitudeOfLastGridPointInDegrees": -90,
        "longitudeOfFirstGridPointInDegrees": 0,
        "longitudeOfLastGridPointInDegrees": 358.5,
    }
    eccodes.codes_set_key_vals(message, grid)
    maps = weather((67, 121, 240), seed).astype(float)
    with path.open("wb") as file:
        for name in ALOFT:
            eccodes.codes_set(message, "shortName", name)
            for number, (time, level) in enumerate((time, level) for time in times for level in LEVELS):
                eccodes.codes_set_key_vals(
                    message, {"level": level, "dataDate": int(f"{time:%Y%m%d}"), "dataTime": 100 * time.hour}
                )
                eccodes.codes_set_values(message, maps[number % len(maps)].ravel())
                eccodes.codes_write(message, file)


def write_ship_records(path: Path, rows: int, seed: int = 0) -> None:
    """A TSV of 32 columns over 2000 to 2019, laid out as SOCAT's is."""
    random, count = np.random.default_rng(seed), min(rows, 250_000)
    others = {f"other_{number}": random.normal(10, 5, count).round(3) for number in range(22)}
    with path.open("wb") as file:
        for start in range(0, rows, count):
            position = start + np.arange(count)
            times = pd.Timestamp("2000-01-01") + pd.to_timedelta(position * (7300 * 86400 // rows), "s")
            columns = {"expocode": [f"CRUISE{number:05}" for number in position // 2500]}
            columns |= {"yr": times.year, "mon": times.month, "day": times.day, "hh": times.hour, "mm": times.minute}
            columns |= {
                "longitude": (position * 0.0137 % 360).round(4),
                "latitude": (70 * np.sin(position / 7001)).round(4),
            }
            columns |= {"fco2": random.normal(380, 30, count).round(3), "flag": random.integers(2, 4, count), **others}
            csv.write_csv(
                pa.table(columns),
                file,
                csv.WriteOptions(include_header=not start, delimiter="\t", quoting_style="none"),
            )


def write_foam_case(folder: Path, side: int, times: int, seed: int) -> None:
    """An OpenFOAM case in ASCII: a cube of side**3 hexahedra inside one wall, with `U` and `p` at each time."""

    def write(name: str, kind: str, body: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(
            f"FoamFile {{ version 2.0; format ascii; class {kind}; object {Path(name).name}; }}\n{body}\n"
        )

    def listed(rows: np.ndarray, form: str) -> str:
        return f"{len(rows)}\n(\n" + (form + "\n") * len(rows) % tuple(rows.ravel().tolist()) + ")"

    nodes, cells = (
        np.arange((side + 1) ** 3).reshape([side + 1] * 3),
        np.pad(np.arange(side**3).reshape([side] * 3), 1, constant_values=-1),
    )
    faces = []
    for axis in range(3):
        order = np.roll([0, 1, 2], -axis)
        own, around = nodes.transpose(order), cells.transpose(order)[:, 1:-1, 1:-1]
        corners = [own[:, :-1, :-1], own[:, 1:, :-1], own[:, 1:, 1:], own[:, :-1, 1:]]
        faces.append(np.stack([around[:-1], around[1:], *corners], -1).reshape(-1, 6))
    table = np.concatenate(faces)
    table[table[:, 0] < 0] = table[table[:, 0] < 0][:, [1, 0, 5, 4, 3, 2]]
    table = table[np.lexsort((table[:, 1], table[:, 0], table[:, 1] < 0))]
    inner = int((table[:, 1] >= 0).sum())
    write("constant/polyMesh/points", "vectorField", listed(np.indices(nodes.shape).reshape(3, -1).T, "(%d %d %d)"))
    write("constant/polyMesh/faces", "faceList", listed(table[:, 2:], "4(%d %d %d %d)"))
    write("constant/polyMesh/owner", "labelList", listed(table[:, 0], "%d"))
    write("constant/polyMesh/neighbour", "labelList", listed(table[:inner, 1], "%d"))
    write(
        "constant/polyMesh/boundary",
        "polyBoundaryMesh",
        f"1 ( walls {{ type wall; nFaces {len(table) - inner}; startFace {inner}; }} )",
    )
    write("system/controlDict", "dictionary", "application icoFoam;")
    (folder / "case.foam").touch()
    for time in range(1, times + 1):
        values = np.random.default_rng([seed, time]).random((side**3, 4))
        for name, kind, body in (
            ("U", "Vector", listed(values[:, :3], "(%g %g %g)")),
            ("p", "Scalar", listed(values[:, 3], "%g")),
        ):
            ends = "boundaryField { walls { type zeroGradient; } }"
            write(
                f"{time}/{name}",
                f"vol{kind}Field",
                f"dimensions [0 1 -1 0 0 0 0];\ninternalField nonuniform List<{kind.lower()}> {body};\n{ends}",
            )
