"""The JSON schema and the tables of config/README.md, both made from the settings models."""

import json
import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import models_json_schema

from datakiln.core.locations import BUNDLE
from datakiln.pipeline.config.validation import TopLevel
from datakiln.pipeline.kinds import KINDS, planner

SCHEMA_FILE = BUNDLE / "config" / "config.schema.json"
README_FILE = BUNDLE / "config" / "README.md"

_TABLE = re.compile(r"(<!-- settings: (?P<section>[\w.]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def schema() -> dict[str, Any]:
    """Return the JSON schema of a whole config."""
    references, definitions = models_json_schema([(planner(kind).SETTINGS, "validation") for kind in KINDS])
    top = TopLevel.model_json_schema()
    top["properties"]["datasets"]["additionalProperties"] = {"oneOf": list(references.values())}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **top, "title": "datakiln config", **definitions}


def with_current_tables(readme: str) -> str:
    """Return the page with each marked table written anew."""

    def replace(match: re.Match[str]) -> str:
        return match[1] + _table(model_of(match["section"])) + match[3]

    return _TABLE.sub(replace, readme)


def model_of(section: str) -> type[BaseModel]:
    """Return the model of `top`, of a kind, or of a setting inside one, such as `grid.sources`."""
    kind, *keys = section.split(".")
    model: type[BaseModel] = TopLevel if kind == "top" else planner(kind).SETTINGS
    for key in keys:
        model = next(_models_in(model.model_fields[key].annotation))
    return model


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _table(model: type[BaseModel]) -> str:
    """Return a Markdown table of the model's settings, with `frozen` last."""
    defaults = model.model_construct().model_dump(mode="json")
    rows = [
        f"| `{key}` | {_default_text(field, defaults.get(key))} | {field.description} |\n"
        for key, field in sorted(model.model_fields.items(), key=lambda item: item[0] == "frozen")
        if key != "kind"
    ]
    return "| Key | Default | Meaning |\n|---|---|---|\n" + "".join(rows)


def _default_text(field: FieldInfo, default: Any) -> str:
    if field.is_required():
        return "required"
    if default is None or (isinstance(default, dict) and not any(default.values())):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json.dumps(schema(), indent=2) + "\n", encoding="utf-8")
    README_FILE.write_text(with_current_tables(README_FILE.read_text(encoding="utf-8")), encoding="utf-8")
