"""The base of every settings model."""

from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WrapSerializer,
    WrapValidator,
    field_validator,
)

from datakiln.core.addresses import ChosenMembers, Url, address_in

MAX_NAME_BYTES = 80


def check_name(name: str) -> str:
    """Return the name, or raise `ValueError` if it cannot be part of a file's name."""
    plain = all(letter.isalnum() or letter in "_.+-" for letter in name)
    if not plain or name[:1] in ".+-" or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(
            f"{name!r} cannot be a name, as it becomes part of file names. Use up to {MAX_NAME_BYTES} letters, "
            "digits, `_`, `.`, `+` and `-`, and begin with a letter or a digit"
        )
    return name


Name = Annotated[str, AfterValidator(check_name)]
"""The name of a dataset or of a split."""

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
"""A path in the config, in which `~` stands for the home folder."""


def _as_address(value: Any, as_given: Callable[[Any], Any]) -> Any:
    return address_in(value) if isinstance(value, str) and "://" in value else as_given(value)


OR_ADDRESS = WrapValidator(_as_address)
AS_TEXT = WrapSerializer(
    lambda value, as_usual: str(value) if isinstance(value, Url | ChosenMembers) else as_usual(value)
)

SourcePath = Annotated[UserPath, OR_ADDRESS, AS_TEXT]
"""A path, or any other `Address`. In the settings that a planner is given, it has become a path."""


def storage_options_field() -> Any:
    """Return the field of the setting `storage_options`, which may hold secrets."""
    description = (
        "What fsspec needs to open a URL, such as `{anon: true}` for a public bucket on S3. It is never stored."
    )
    return Field(default_factory=dict, exclude=True, repr=False, description=description)


def _in_lower_case(name: Any) -> Any:
    return name.strip().lower() if isinstance(name, str) else name


def _sorted_once(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


Choice = TypeVar("Choice")

Allowed = Annotated[tuple[Annotated[Choice, BeforeValidator(_in_lower_case)], ...], AfterValidator(_sorted_once)]
"""The type of a kind's setting `allow`, as in `Allowed[Literal["mixed_units"]]`. Order and letter case do not count."""


class Settings(BaseModel):
    """A model that refuses unknown keys, and takes values as people type them in YAML or after `--config`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """Take a choice in any letter case, `none` for an empty setting, and a single value for a list of one."""
        types = list(alternatives_of(cls.model_fields[str(info.field_name)].annotation))
        choices = [choice for option in types if get_origin(option) is Literal for choice in get_args(option)]
        word = str(value).strip().lower() if isinstance(value, str | bool) else ""
        if word in choices:
            return word
        if NoneType in types and word in ("none", "null"):
            return None
        if isinstance(value, bool) and bool not in types:
            raise ValueError(f"YAML reads this as {word}, which does not fit here. If it is a name, put it in quotes")
        wants_list = all(get_origin(option) in (list, tuple) for option in types if option is not NoneType)
        return [value] if wants_list and isinstance(value, str | int | float) else value


class DatasetSettings(Settings):
    """What every kind's settings hold. Each kind adds `source` and its own."""

    kind: str
    storage_options: dict[str, Any] = storage_options_field()
    frozen: bool = Field(
        default=False,
        description="Keep the published files as they are, whatever happens to the source or to datakiln's code. "
        "Changing another setting is then an error.",
    )


def alternatives_of(annotation: Any) -> Iterator[Any]:
    """Yield the types that an annotation allows, with unions opened and `Annotated` removed."""
    if get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives_of(member)
    elif get_origin(annotation) is Annotated:
        yield from alternatives_of(get_args(annotation)[0])
    else:
        yield annotation
