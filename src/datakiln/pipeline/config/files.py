"""Reading config files, and deciding which of them count."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text

DEFAULT_CONFIG = Path("config/config.yaml")
MAX_CONFIG_BYTES = 2_000_000
MAX_NESTING = 20


def gather_config(files: Sequence[Path], given: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Merge the user's config `files`, and over them the config that Snakemake was `given`.

    Where these define no dataset, they only override the settings of `DEFAULT_CONFIG`.
    """
    merged: dict[str, Any] = {}
    for file in files:
        merged = _merge(merged, read_config_file(file))
    in_files = "datasets" in merged
    merged = _merge(merged, given or {})
    if in_files or _defines_a_dataset(merged):
        return merged
    if not DEFAULT_CONFIG.exists():
        raise DataError(
            f"No `datasets` were given, and there is no {DEFAULT_CONFIG} in {Path.cwd()}.\n"
            "Pass a file that lists them with `--configfile`, or let `datakiln init` write one."
        )
    return _merge(read_config_file(DEFAULT_CONFIG), merged)


def read_config_file(path: Path) -> dict[str, Any]:
    """Read the mapping in a YAML or JSON file."""
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise DataError(f"{path} is larger than a config may be ({size_text(MAX_CONFIG_BYTES)}). Is it the right file?")
    text = path.read_bytes()
    try:
        _check_nesting(text)
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DataError(
            f"{path}, line {line}: {error.problem}.\n"
            "Correct that line. In YAML, indent with spaces, and quote a value that holds `: ` or begins with `*`."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        raise DataError(f"{path} cannot be read: {str(error).splitlines()[0]}.\nSave it as YAML, in UTF-8.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} holds no settings. It needs `datasets:`, and under that one entry for each dataset.")
    return content


class _Loader(yaml.CSafeLoader):
    """Refuses a key that is written twice, where YAML readers silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                problem = f"`{key.value}` is written twice, here and on line {lines[key.value]}; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


def _check_nesting(text: bytes) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_NESTING:
            problem = f"settings are nested more than {MAX_NESTING} deep"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def _defines_a_dataset(config: Mapping[str, Any]) -> bool:
    """Tell whether an entry has a `kind`. One without only overrides settings of the default config."""
    datasets = config.get("datasets")
    entries = datasets.values() if isinstance(datasets, Mapping) else ()
    return any(isinstance(entry, Mapping) and "kind" in entry for entry in entries)


def _merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in override.items():
        below = merged.get(key)
        merged[key] = _merge(below, value) if isinstance(below, Mapping) and isinstance(value, Mapping) else value
    return merged
