"""No label reaches a model's input, whatever made the channels and however the dates are split."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datakiln.grid import PatchDataset
from tests.grid.downloads.products import Downloads, assert_same, maps, months, with_bounds
from tests.project import Project

WORLD = maps(months(count=48), names=("u", "flag", "v"))
SPLITS = [
    ({"train": [2001, 2002], "valid": [2000, 2000], "test": [2003, 2003]}, [*range(12), *range(36, 48)]),
    ({"train": [[2000, 2000], [2002, 2003]], "test": [2001, 2001]}, range(12, 24)),
    (
        {
            "train": {"from": 2000, "to": 2003, "every": 5, "offset": [0, 1, 2, 3]},
            "test": {"from": 2000, "to": 2003, "every": 5, "offset": 4},
        },
        range(4, 48, 5),
    ),
]
SOURCES = [
    {"variables": ["u", "v"]},
    {"variables": {"u": "u", "w": "v - 273", "v": "v"}},
    {"variables": {"u": "fill(u + v, 0)", "v": "v"}, "where": "flag > 15"},
]
DERIVED = [{}, {"d": "lag(v, 2)"}, {"d": "fill(lag(v, 1), 0) * u", "e": "lag(d, 3)"}, {"d": "v - lag(v, 1)"}]


def seen_by_train(folder, world, source, **more):
    downloads = Downloads(Project(Path(folder)))
    sources = {
        "a": {"path": downloads.save("a.nc", world), **source},
        "map": downloads.save("z.nc", maps(None, names=["z"])),
    }
    downloads.build(sources, norm_columns=None, window=3, patch=2, **more)
    train = PatchDataset(downloads.folder, "train", mask=True)
    return *train.batch(range(len(train))), [
        path.read_bytes() for path in sorted(downloads.folder.glob("normalizer.*"))
    ]


@settings(max_examples=20)
@given(
    split=st.sampled_from(SPLITS),
    source=st.sampled_from(SOURCES),
    derived=st.sampled_from(DERIVED),
    lead=st.sampled_from([None, 1, 2]),
    fill=st.sampled_from([[], ["nearest"], ["climatology", "nearest"]]),
    has_holdout=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_changed_label_of_another_split_or_a_held_out_cell_changes_nothing_in_train(
    split, source, derived, lead, fill, has_holdout, seed
):
    splits, other_steps = split
    more = {"splits": splits, "derived": derived, "lead": lead, "allow": ["target_in_input"]}
    more |= {"fill": dict.fromkeys(["u", *derived], fill)} if fill else {}
    more |= {"forcings": ["z", "month"]} if lead else {}
    changed, random = WORLD.copy(deep=True), np.random.default_rng(seed)
    changed.v[list(other_steps)] += random.normal(0, 1, (len(other_steps), 4, 4))
    if has_holdout:
        more["holdout"] = {"latitude": [0, 1]}
        changed.v[:, 0] += random.normal(0, 1, (48, 4))
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        before, after = seen_by_train(one, WORLD, source, **more), seen_by_train(other, changed, source, **more)
    np.testing.assert_equal(after, before)
    assert np.isfinite(before[1]).any()


@pytest.mark.parametrize(
    ("source", "more"),
    [
        ({"variables": {"w": "v - 273", "v": "v"}}, {}),
        ({"variables": ["u", "v"]}, {"derived": {"a": "v + 1", "w": "a"}, "columns": ["w"]}),
        ({"variables": ["u", "flag"]}, {"derived": {"v": "u * flag"}}),
    ],
)
def test_an_input_that_shares_a_variable_with_the_target_needs_a_lead(downloads, source, more):
    sources = {"a": {"path": downloads.save("a.nc", WORLD), **source}}
    assert "allow: [target_in_input]" in downloads.refusal(sources, **more)
    assert downloads.build(sources, **more, lead=1).warnings == ""


def test_the_same_variable_is_followed_across_sources_and_through_where(downloads):
    path = downloads.save("a.nc", WORLD)
    target = {"path": path, "variables": ["v"]}
    for other in ({"variables": {"w": "v"}}, {"variables": ["u"], "where": "v > 20"}):
        assert "both made from `v`" in downloads.refusal({"a": target, "b": {"path": path, **other}})
    assert downloads.build({"a": {"path": path, "variables": ["u", "v"], "where": "flag > 15"}}).warnings == ""
    downloads.build(
        {"a": target, "b": {"path": path, "variables": {"w": "v"}, "shift": "31d"}}, derived={"x": "lag(v, 1)"}
    )
    assert_same(downloads["w"][1:], WORLD.v[:23])
    assert_same(downloads["x"][1:], WORLD.v[:23])


def test_levels_are_variables_of_their_own(downloads):
    path = downloads.save(
        "a.nc", WORLD[["u", "v"]].to_dataarray("level").assign_coords(level=[500, 850]).to_dataset(name="t")
    )
    downloads.build({"a": {"path": path, "select": {"level": [500, 850]}}}, target="t_850")
    assert_same(downloads["t_500"], WORLD.u[:24])
    assert downloads.build({"a": {"path": path, "select": {"level": [500, 850]}}}, target="t_850").ran == []


def test_a_yearly_value_on_months_tells_of_the_future_until_it_is_shifted(downloads):
    yearly = pd.DataFrame({"year": [1999, 2000, 2001], "co2": [1.0, 2, 3]})
    sources = {
        "a": downloads.save("a.nc", WORLD[["v"]]),
        "b": {"path": downloads.save("b.csv", yearly), "time": "yearly"},
    }
    assert downloads.build(sources).warnings == ""
    assert "allow: [future_in_input]" in downloads.refusal(sources, lead=1)
    sources["b"]["shift"] = "366d"
    assert_same(downloads.build(sources, lead=1)["co2"][:, 0, 0], [1] * 12 + [2] * 12)


def test_a_composite_tells_its_first_days_of_its_last(downloads):
    starts = pd.date_range("2000-01-01", periods=4, freq="8D")
    composite = with_bounds(maps(starts, names=["chl"]), starts, starts + pd.Timedelta(days=8))
    sources = {
        "a": downloads.save("a.nc", maps(pd.date_range("2000-01-01", periods=32))),
        "b": {"path": downloads.save("b.nc", composite)},
    }
    assert "covers time after its day" in downloads.refusal(sources, lead=1, time_step="day")
    sources["b"]["shift"] = "8d"
    assert_same(downloads.build(sources, lead=1, time_step="day")["chl"][8:16], composite.chl[[0] * 8])


def test_a_total_up_to_the_time_of_an_instant_label_is_refused(downloads):
    times = pd.date_range("2000-01-01", periods=12, freq="6h")
    rain = {"path": downloads.save("b.nc", maps(times, names=["tp"])), "quantities": {"tp": {"total": "6h"}}}
    sources, hours = {"a": downloads.save("a.nc", maps(times)), "b": rain}, {"time_step": "6h"}
    assert "up to the label of `v`" in downloads.refusal(sources, lead=1, **hours)
    downloads.build(sources, lead=2, **hours)
    downloads.build(sources, lead=1, target="tp", **hours)
    rain["shift"] = "6h"
    assert_same(downloads.build(sources, lead=1, **hours)["tp"], maps(times, names=["tp"]).tp)


def test_a_forcing_must_be_known_ahead(downloads):
    message = downloads.refusal({"a": downloads.save("a.nc", WORLD)}, lead=1, forcings=["u"])
    assert "allow: [future_in_input]" in message


def test_a_mask_says_how_many_labels_it_removed(downloads):
    world = WORLD.copy(deep=True)
    world.u[:, 0, 0] = np.nan
    assert "`mask` removed 24 labels of `v`" in downloads.build({"a": downloads.save("a.nc", world)}, mask="u").warnings
