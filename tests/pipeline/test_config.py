import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from datakiln.core.errors import DataError
from datakiln.pipeline.config.files import gather_config, read_config_file
from datakiln.pipeline.config.validation import TopLevel, validate_config
from datakiln.pipeline.kinds import KINDS, planner
from tests.lab import DATASETS
from tests.project import REPOSITORY
from tools import reference

TYPED = "datasets:\n  é:\n    kind: archive\n    source: data/x\n"


def with_settings(name, **settings):
    return {"datasets": {name: DATASETS[name] | settings}}


def with_sources(**source):
    sea = {key: value for key, value in DATASETS["sea"].items() if key != "source"}
    return {"datasets": {"sea": sea | {"sources": {"reynolds": {"path": "*.nc"} | source}}}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_settings("sea", pach=3), "sea: `pach` is not a setting. Did you mean `patch`?"),
        (with_settings("sea", Stride=3), "sea: `Stride` is not a setting. Did you mean `stride`?"),
        (
            with_settings("sea", coordinates={"lattitude": "y"}),
            "`coordinates.lattitude` is not a setting. Did you mean `latitude`?",
        ),
        (with_settings("sea", window="large"), "sea: `window` cannot be 'large'. It should be a valid integer"),
        (with_settings("sea", patch=True), "sea: `patch`: YAML reads this as true"),
        (with_settings("sea", window=None), "sea: `window` cannot be empty"),
        (with_settings("sea", splits={"train": [2000, "x"]}), "sea: `splits.train`: 'x' is no year"),
        (with_settings("sea", kind="gird"), "sea: `kind` cannot be 'gird'. Did you mean `grid`?"),
        (with_settings("flow", static="tile"), "flow: `static` cannot be 'tile'. Did you mean `tiled`?"),
        (with_sources(agregate="mean"), "`sources.reynolds.agregate` is not a setting. Did you mean `aggregate`?"),
        (with_sources(aggregate="maen"), "`sources.reynolds.aggregate` cannot be 'maen'. Did you mean `mean`?"),
        (with_sources(variables={"sst": [1]}), "`sources.reynolds.variables.sst` cannot be [1]"),
        (with_sources(coordinates={"tim": "t"}), "`sources.reynolds.coordinates.tim` is not a setting. Did you mean"),
        (with_sources(path=None), "`sources.reynolds.path` cannot be empty"),
        (with_settings("files", source=""), "files: `source` is empty"),
        (with_settings("files", include=["x" * 100] * 1001), "files: the settings exceed 100,000 bytes"),
        (with_settings("files") | {"output": "x"}, "config: `output` is not a setting. Did you mean `output_dir`?"),
        (with_settings("files") | {"output_dir": "a{b}"}, "config: `output_dir`: Snakemake cannot write to a path"),
        ({"datasets": {"x": {"kind": "mesh"}}}, "x: `source` is missing"),
        ({"datasets": {"x": {"source": "y"}}}, "x: `kind` is missing. Choose from: mesh, records, grid, archive."),
        ({"datasets": {"kind": "mesh", "source": "y"}}, "a dataset needs `kind` and `source`, indented under its name"),
        ({"datasets": None}, "config: `datasets` cannot be empty"),
    ],
)
def test_a_mistake_is_named_with_its_dataset_and_key(content, message):
    with pytest.raises(DataError, match=re.escape(message)):
        validate_config(content)


@pytest.mark.parametrize("name", ["..", "../x", "a/b", "/etc", ".store", "", "a b", "{x}", "-x", "x\n", "x" * 81])
def test_a_name_cannot_lead_outside_its_folder(name):
    with pytest.raises(DataError, match="cannot be a name"):
        validate_config({"datasets": {name: DATASETS["files"]}})


def test_values_arrive_as_people_type_them():
    sea = DATASETS["sea"] | {"kind": "Grid", "target_scale": "1e-6", "legacy": "False", "target_upper": "None"}
    flow = DATASETS["flow"] | {"splits": "train", "compression": "GZIP", "limit": "3", "source": "~/flow"}
    config = validate_config({"report": "no", "datasets": {2020: sea, "flow": flow}})
    sea, flow = config.datasets["2020"], config.datasets["flow"]
    assert (config.report, sea.target_scale, sea.legacy, sea.target_upper) == (False, 1e-6, False, None)
    assert (flow.splits, flow.compression, flow.limit, flow.source) == (("train",), "gzip", 3, Path.home() / "flow")


def test_a_config_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "config.yaml").write_text(TYPED, encoding="utf-8-sig", newline="\r\n")
    assert read_config_file(tmp_path / "config.yaml") == {"datasets": {"é": {"kind": "archive", "source": "data/x"}}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TYPED + "    source: data/y\n", "line 5: `source` is written twice, here and on line 4"),
        (TYPED + "  é: {}\n", "line 5: `é` is written twice, here and on line 2"),
        (TYPED + "\tfrozen: true\n", "line 5"),
        (TYPED + "    exclude: *.tmp\n", "quote a value that holds `: ` or begins with `*`"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
        ("a: " + "[" * 50, "nested more than 20 deep"),
        ("a: " + "[" * 100_000, "nest"),
        ("#" * 2_000_001, "larger than a config may be"),
        ("", "holds no settings"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8")
    with pytest.raises(DataError, match=re.escape(message)) as raised:
        read_config_file(tmp_path / "config.yaml")
    assert "config.yaml" in str(raised.value)


def test_yaml_anchors_share_settings(tmp_path):
    (tmp_path / "c.yaml").write_text("datasets:\n  a: &a {kind: archive, source: x}\n  b: {<<: *a, source: y}\n")
    assert read_config_file(tmp_path / "c.yaml")["datasets"]["b"] == {"kind": "archive", "source": "y"}


def test_the_default_config_counts_only_where_the_user_defines_no_dataset(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.configure(files=DATASETS["files"])
    Path("mine.yaml").write_text(TYPED, encoding="utf-8")
    Path("overlay.yaml").write_text("output_dir: elsewhere")
    assert list(gather_config([Path("mine.yaml")])["datasets"]) == ["é"]
    assert list(gather_config([], {"datasets": {"flow": DATASETS["flow"]}})["datasets"]) == ["flow"]
    assert gather_config([Path("overlay.yaml")], {"datasets": {"files": {"frozen": "true"}}}) == {
        "output_dir": "elsewhere",
        "report": False,
        "datasets": {"files": {"kind": "archive", "source": "data/files", "frozen": "true"}},
    }


def test_the_schema_and_the_manual_are_true_to_the_models():
    readme = reference.README_FILE.read_text(encoding="utf-8")
    assert readme == reference.with_current_tables(readme), "run `make reference`"
    assert json.loads(reference.SCHEMA_FILE.read_text()) == reference.schema(), "run `make reference`"
    for model in (TopLevel, *(planner(kind).SETTINGS for kind in KINDS)):
        for key, field in model.model_fields.items():
            assert key == "kind" or (field.description and f"| `{key}` |" in readme)


def test_the_schema_takes_good_configs_and_refuses_a_typo():
    schema = json.loads(reference.SCHEMA_FILE.read_text())
    in_manual = re.search(r"```yaml\n(.*?)```", reference.README_FILE.read_text(encoding="utf-8"), re.DOTALL)[1]
    for text in (in_manual, (REPOSITORY / "config" / "config.yaml").read_text(encoding="utf-8")):
        validate_config(yaml.safe_load(text))
        jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(with_settings("sea", pach=3), schema)
