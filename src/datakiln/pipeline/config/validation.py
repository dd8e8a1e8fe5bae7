"""The typed config, and what to tell a user whose config does not fit it."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails

from datakiln.core.addresses import without_secrets
from datakiln.core.errors import DataError, did_you_mean
from datakiln.core.settings import DatasetSettings, Name, Settings, UserPath, alternatives_of
from datakiln.pipeline.kinds import KINDS, planner

# Every run reads and compares a dataset's settings, which the manifest and the receipts hold too.
MAX_SETTINGS_BYTES = 100_000

M = TypeVar("M", bound=BaseModel)


class TopLevel(Settings):
    """The settings at the top of a config. Each dataset's own are checked by its kind's model."""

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
    """A config that was checked, with every default filled in."""

    output_dir: Path
    report: bool
    datasets: Mapping[str, DatasetSettings]


def validate_config(content: Mapping[str, Any]) -> Config:
    """Check a config. Raises one `DataError` that lists the problems of every dataset."""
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
    """Check one dataset's settings against the model of its kind."""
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
        innermost = [key for key in problems if not any(other.startswith(f"{key}.") for other in problems)]
        raise DataError("\n".join(problems[key] for key in innermost)) from None


def _locate(model: type[BaseModel], details: ErrorDetails) -> tuple[str, type[BaseModel]]:
    """Return the dotted key that is at fault, and the model that holds its last setting.

    Pydantic's location also holds positions in lists and the names of a union's members, which are no keys.
    """
    parts: list[str] = []
    owner = model
    expected: list[Any] = [model]
    for part in details["loc"]:
        if len(expected) > 1:  # Below a union of several types, this part names the one that was tried.
            expected = [member for member in expected if _is_named(member, str(part))][:1]
        elif expected and isinstance(expected[0], type) and issubclass(expected[0], BaseModel):
            owner = expected[0]
            parts.append(str(part))
            expected = _members(owner.model_fields[part].annotation) if part in owner.model_fields else []
        elif expected and get_origin(expected[0]) is dict:
            parts.append(str(part))
            expected = _members(get_args(expected[0])[1])
        else:
            break
    return ".".join(parts), owner


def _members(annotation: Any) -> list[Any]:
    return [member for member in alternatives_of(annotation) if member is not NoneType]


def _is_named(annotation: Any, member: str) -> bool:
    """Tell whether pydantic's name for a member of a union, such as `dict[str,str]`, is that of this type."""
    if get_origin(annotation) is dict:
        return "dict[" in member
    return isinstance(annotation, type) and annotation.__name__ in member


def _shown(value: Any) -> str:
    """Return a value of the config for a message. Shortening a URL could leave just its secret, so that goes first."""
    if isinstance(value, dict | list) and re.search("://|storage_options", str(value)):
        return "that"
    return "empty" if value is None else reprlib.repr(without_secrets(value) if isinstance(value, str) else value)


def _explain(key: str, owner: type[BaseModel], details: ErrorDetails) -> str:
    """Reword one of pydantic's errors for a user. `owner` is the model that holds the dotted `key`."""
    last = key.rpartition(".")[2]
    match details["type"]:
        case "extra_forbidden" | "invalid_key":
            return f"`{key}` is not a setting. {did_you_mean(last, owner.model_fields)}"
        case "missing" if details["loc"][-1] in owner.model_fields:
            return f"`{key}` is missing. {owner.model_fields[last].description or ''}"
        case "literal_error" if isinstance(details["input"], str):
            choices = re.findall(r"'([^']*)'", details["ctx"]["expected"])
            hint = did_you_mean(details["input"], choices)
            return f"`{key}` cannot be {_shown(details['input'])}. {hint}"
        case "value_error":
            reason = str(details["ctx"]["error"]).rstrip(".")
            return f"`{key}`: {reason}." if key else f"{reason}."
    reason = details["msg"].replace("Input should", "It should").replace("tuple", "list").replace("Tuple", "List")
    value = "that" if "storage_options" in key else _shown(details["input"])
    return f"`{key}` cannot be {value}. {reason.replace(' after validation', '')}."
