"""The typed config, and what to tell a user whose config does not fit it."""

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails

from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.settings import DatasetSettings, Name, Settings, UserPath
from datakiln.pipeline.kinds import KINDS, planner

# A dataset's settings reach its jobs as one argument, which Linux limits to 128 KiB.
MAX_SETTINGS_BYTES = 100_000

M = TypeVar("M", bound=BaseModel)


class TopLevel(Settings):
    output_dir: UserPath = Field(
        default=Path("results"), description="Where results go. A dataset's files appear in `<output_dir>/<name>/`."
    )
    report: bool = Field(default=True, description="Write `report.html` into each dataset's folder.")
    datasets: dict[Name, Any] = Field(
        min_length=1, description="The datasets by name. A name is made of letters, digits, `_`, `.`, `+` and `-`."
    )

    @field_validator("output_dir")
    @classmethod
    def _usable_by_snakemake(cls, folder: Path) -> Path:
        if set(str(folder)) & set("{}\n"):
            raise ValueError("Snakemake cannot write to a path with a brace or a line break. Choose another folder")
        return folder


@dataclass(frozen=True)
class Config:
    output_dir: Path
    report: bool
    datasets: Mapping[str, DatasetSettings]


def validate_config(content: Mapping[str, Any]) -> Config:
    """Raises one `DataError` that lists the problems of every dataset."""
    top = _validate(TopLevel, content, "config")
    datasets, problems = {}, []
    for name, entry in top.datasets.items():
        try:
            datasets[name] = validate_dataset(name, entry)
        except DataError as error:
            problems.append(str(error))
    if problems:
        raise DataError("\n".join(problems))
    return Config(top.output_dir, top.report, datasets)


def validate_dataset(name: str, entry: Any) -> DatasetSettings:
    if not isinstance(entry, Mapping):
        raise DataError(f"{name}: a dataset needs `kind` and `source`, indented under its name.")
    if not isinstance(entry.get("kind"), str):
        raise DataError(f"{name}: `kind` is missing. {did_you_mean('', KINDS)}")
    kind = entry["kind"].strip().lower()
    if kind not in KINDS:
        raise DataError(f"{name}: `kind` cannot be {entry['kind']!r}. {did_you_mean(kind, KINDS)}")
    if entry.get("source") == "":
        raise DataError(f"{name}: `source` is empty. Give the path of the data.")
    settings = _validate(planner(kind).SETTINGS, entry, name)
    if len(settings.model_dump_json()) > MAX_SETTINGS_BYTES:
        raise DataError(f"{name}: the settings exceed {MAX_SETTINGS_BYTES:,} bytes. Replace long lists by patterns.")
    return settings


def _validate(model: type[M], content: Mapping[str, Any], where: str) -> M:
    try:
        return model.model_validate(content)
    except ValidationError as error:
        # A value that fits no member of a union fails once for each. One complaint for a key is enough.
        problems: dict[str, str] = {}
        for details in error.errors():
            key, owner = _locate(model, details)
            problems.setdefault(key, f"{where}: {_explain(key, owner, details)}")
        raise DataError("\n".join(problems.values())) from None


def _locate(model: type[BaseModel], details: ErrorDetails) -> tuple[str, type[BaseModel]]:
    """The dotted key that is at fault, and the model that holds its last part."""
    parts: list[str] = []
    owner, inner, in_mapping = model, [model], False
    for part in details["loc"]:
        if not inner:
            parts += [str(part)] if in_mapping else []
            break
        owner = inner[0]
        parts.append(str(part))
        annotation = owner.model_fields[part].annotation if part in owner.model_fields else None
        inner, in_mapping = list(_models_in(annotation)), getattr(annotation, "__origin__", None) is dict
    return ".".join(parts), owner


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for each in (annotation, *get_args(annotation)):
        if isinstance(each, type) and issubclass(each, BaseModel):
            yield each


def _explain(key: str, owner: type[BaseModel], details: ErrorDetails) -> str:
    last = key.rpartition(".")[2]
    match details["type"]:
        case "extra_forbidden" | "invalid_key":
            return f"`{key}` is not a setting. {did_you_mean(last, owner.model_fields)}"
        case "missing" if details["loc"][-1] in owner.model_fields:
            return f"`{key}` is missing. {owner.model_fields[last].description or ''}"
        case "value_error":
            reason = str(details["ctx"]["error"]).rstrip(".")
            return f"`{key}`: {reason}." if key else f"{reason}."
    reason = details["msg"].replace("Input should", "It should").replace("tuple", "list").replace("Tuple", "List")
    value = "empty" if details["input"] is None else reprlib.repr(details["input"])
    return f"`{key}` cannot be {value}. {reason.replace(' after validation', '')}."
