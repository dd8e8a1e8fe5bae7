"""For each setting of the kind, another value than the lab's, for tests/pipeline/test_settings.py."""

from tests.lab import sea_table

OTHER_VALUES = {
    "source": "data/other.feather",
    "target": "sst",
    "splits": {"train": [2000, 2001]},
    "window": 2,
    "patch": 3,
    "columns": ["sst"],
    "norm_columns": ["sst"],
    "scaler": "minmax",
    "stride": 2,
    "add_history_target": False,
    "target_scale": 2,
    "target_upper": 400,
    "missing_values": [sea_table()["sst"][0].as_py()],
    "min_label_fraction": 1,
    "normalizer": "data/normalizer.json",
    "coordinates": {"latitude": "longitude", "longitude": "latitude"},
    "coordinate_channels": "indices",
    "time_step": "year",
    "legacy": True,
    "sources": {"sea": "data/other.feather"},
    "grid": {"resolution": 2, "latitude": [0, 6], "longitude": [10, 18]},
    "mask": "sst",
    "lead": 1,
    "wrap": True,
    "derived": {"density": "sss - sst / 5"},
    "transform": {"sst": "anomaly"},
    "holdout": {"latitude": [0, 1]},
    "forcings": ["month"],
    "fill": {"sst": ["nearest"]},
}


def prepare(lab, name, key):
    """Make what trying `key` needs, before the first build. `name` is the lab's dataset of this kind."""
    sea_table(seed=1).to_pandas().to_feather(lab.data / "other.feather")
    if key == "time_step":  # Januaries alone, which can be read by month or by year.
        sea_table().to_pandas().query("month == 1").to_feather(lab.data / "sea.feather")
        lab.change(name, window=1)
    if key == "sources":
        lab.change(name, source=None, sources={"sea": "data/sea.feather"})
    if key == "forcings":
        lab.change(name, lead=1)
    if key == "wrap":
        sea_table().to_pandas().eval("longitude = 45 * (longitude - 10.5)").to_feather(lab.data / "sea.feather")
    if key == "normalizer":
        lab.build()
        text = (lab.results / name / "normalizer.json").read_text()
        (lab.data / "normalizer.json").write_text(text.replace('"center": ', '"center": 1'))
