"""Data that builds, but that a model would be misled by."""

import shutil

import numpy as np
import pytest

from tests.grid.tables import table_of

TABLE = table_of()


@pytest.fixture
def saved(sea):
    path = shutil.copy(sea.build(TABLE).folder / "normalizer.json", sea.project.folder)
    return {"normalizer": path, "splits": {"new": [2002, 2002]}}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (TABLE.assign(sst=np.nan), "new: `sst` has no value at all"),
        (TABLE.assign(sst=TABLE.sst + 273.15), "lie far from those of the fit"),
        (TABLE.assign(pco2=TABLE.pco2 / 1e6), "new: all values of `pco2`"),
        (TABLE.drop(columns="pco2"), "its history is 0 in every sample"),
        (TABLE.query("year == 2002"), "the first step with a whole `window` is 2002-03"),
    ],
    ids=["empty", "kelvin", "atmospheres", "no history", "no lead-in"],
)
def test_new_data_unlike_the_models_gets_one_warning(sea, saved, table, words):
    assert words in sea.build(table, **saved, allow=["absent_channels"]).warnings
    assert len(sea.project.warnings("sea")) == 1


def test_a_trend_and_a_target_that_the_model_does_not_read_get_none(sea, saved):
    table = TABLE.assign(sst=TABLE.sst + 15).drop(columns="pco2")
    assert sea.build(table, add_history_target=False, **saved).warnings == ""


@pytest.mark.parametrize("place", ["attribute", "row", "name"])
@pytest.mark.parametrize(("later", "expected"), [("degC", "the unit of `sst` is K in 0."), ("k", "")])
def test_files_that_state_different_units(sea, place, later, expected):
    for number, (part, unit) in enumerate([(TABLE.query("year < 2002"), "K"), (TABLE.query("year == 2002"), later)]):
        path = sea.project.folder / f"{number}.{'nc' if place == 'attribute' else 'csv'}"
        if place == "attribute":
            time = ((part.year - 1970) * 12 + part.month - 1).to_numpy().astype("M8[M]").astype("M8[s]")
            dataset = part.assign(time=time).set_index(["time", "latitude", "longitude"])[["sst", "pco2"]].to_xarray()
            dataset.sst.attrs["units"] = unit
            dataset.to_netcdf(path)
        elif place == "row":
            path.write_text(part.to_csv(index=False).replace("\n", f"\n,,deg,deg,{unit},uatm\n", 1))
        else:
            part.rename(columns={"sst": f"sst ({unit})"}).to_csv(path, index=False)
    warnings = sea.build("[01].*", columns=["sst"], allow=["mixed_units"]).warnings
    assert expected in warnings
    assert bool(warnings) == bool(expected)
