"""The datasets that `datakiln init` proposes for its arguments, as lines of a config."""

import glob
import itertools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import yaml

from datakiln.cli.arguments import Arguments
from datakiln.cli.scientific_files import refuse_scientific_files
from datakiln.core.addresses import Address, ChosenMembers, Url
from datakiln.core.description import Suggestion
from datakiln.core.description.globs import glob_for
from datakiln.core.settings import MAX_NAME_BYTES
from datakiln.core.wording import printable
from datakiln.pipeline.config.validation import TopLevel
from datakiln.pipeline.kinds import KINDS, inspector, unknown_source


@runtime_checkable
class CombiningInspector(Protocol):
    """A kind's `describe.inspection` module, if that kind can make one dataset of several arguments."""

    def suggest_together(self, sources: Sequence[Path]) -> Sequence[tuple[Sequence[Path], Sequence[Suggestion]]]:
        """Return the arguments and the settings of each such dataset. The other arguments then go to `suggest`.

        Unless the first setting is `source` or `sources`, the source is a glob for the arguments, or a list of them.
        A `Path` in a value is written relative to the working folder, and a list of suggestions as a nested block.
        """


class _Proposal(NamedTuple):
    """One dataset: its kind, the command's arguments that it is made from, and its settings."""

    kind: str
    arguments: Sequence[Path]
    settings: Sequence[Suggestion]


def datasets_text(
    given: Sequence[str | Path], folder: Path, taken: Collection[str], options: Mapping[str, Any] | None = None
) -> str:
    """Return the entries under `datasets:` for the working folder `folder`, with names that are not `taken`."""
    sources = Arguments(list(map(str, given)), folder / TopLevel.model_fields["output_dir"].default, options or {})
    names = list(taken)
    lines: list[str] = []
    proposals = _proposals(sources.paths)
    for proposal in proposals:
        source, *others = _with_source(proposal)
        # The datasets that one folder gives are told apart by their own files.
        is_shared = sum(other.arguments == proposal.arguments for other in proposals) > 1
        paths = [source.value] if is_shared and isinstance(source.value, Path) else proposal.arguments
        addresses = [str(address) for path in paths for address in sources.addresses_of(path)]
        names.append(_free_name([Path(text.rpartition("::")[2].partition("?hidden")[0]) for text in addresses], names))
        settings = [
            Suggestion("kind", proposal.kind),
            source,
            *others,
            *[Suggestion("storage_options", options)] * bool(options),
        ]
        lines += _yaml_lines(
            [Suggestion(names[-1], settings)],
            partial(_with_paths_as_text, sources, Path(os.path.abspath(folder))),
            "  ",
        )
    return "".join(lines)


def _proposals(sources: Sequence[Path]) -> list[_Proposal]:
    """Offer the arguments to each kind in turn, and return the datasets in the order of the arguments."""
    positions = {source: position for position, source in enumerate(sources)}
    left, found = list(positions), []
    for kind in KINDS:
        if not left:
            break
        module = inspector(kind)
        if isinstance(module, CombiningInspector):
            found += [_Proposal(kind, *dataset) for dataset in module.suggest_together(left)]
        claimed = {argument for proposal in found for argument in proposal.arguments}
        alone = {source: module.suggest(source) for source in left if source not in claimed}
        found += [_Proposal(kind, [source], settings) for source, settings in alone.items() if settings is not None]
        left = [source for source, settings in alone.items() if settings is None]
    if left:
        raise unknown_source(left[0])
    for proposal in found:
        if proposal.kind == "archive":
            refuse_scientific_files(proposal.arguments)
    return sorted(found, key=lambda proposal: min(positions[argument] for argument in proposal.arguments))


def _with_source(proposal: _Proposal) -> Sequence[Suggestion]:
    """Return the settings, beginning with `source` or `sources`."""
    _, arguments, settings = proposal
    if not settings or settings[0].key not in ("source", "sources"):
        source = arguments[0] if len(arguments) == 1 else glob_for(arguments) or list(arguments)
        return [Suggestion("source", source), *settings]
    first, folder = settings[0], glob.escape(os.path.abspath(arguments[0]))
    if isinstance(first.value, str):
        return [Suggestion("source", Path(folder, first.value), first.comment), *settings[1:]]
    if isinstance(first.value, list) and all(isinstance(pattern, str) for pattern in first.value):
        return [Suggestion("source", [Path(folder, name) for name in first.value], first.comment), *settings[1:]]
    return settings


def _free_name(arguments: Sequence[Path], taken: Collection[str]) -> str:
    """Name a dataset after its one argument, or after the folder that holds all of them."""
    place = Path(os.path.commonpath([os.path.abspath(argument) for argument in arguments]))
    stems = (place.name if place.is_dir() else place.name.partition(".")[0], place.parent.name, "data")
    stem = next(filter(None, (re.sub(r"[^\w-]+", "_", name).strip("_-") for name in stems)))
    stem = stem.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore")
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _yaml_lines(settings: Sequence[Suggestion], as_plain: Callable[[object], object], indent: str) -> Iterator[str]:
    for setting in settings:
        key, value = _one_line(setting.key), setting.value
        comment = f"  # {printable(' '.join(setting.comment.split()))}" if setting.comment else ""
        if isinstance(value, list) and value and isinstance(value[0], Suggestion):
            yield f"{indent}{key}:{comment}\n"
            yield from _yaml_lines(value, as_plain, indent + "  ")
        else:
            yield f"{indent}{key}: {_one_line(as_plain(value))}{comment}\n"


def _with_paths_as_text(sources: Arguments, folder: Path, value: object) -> object:
    """Spell each path in a value as the address that it came from."""
    if isinstance(value, dict):
        return {key: _with_paths_as_text(sources, folder, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [(item, _with_paths_as_text(sources, folder, item)) for item in value]
        return [
            text for item, new in items for text in (new if isinstance(item, Path) and isinstance(new, list) else [new])
        ]
    if not isinstance(value, Path):
        return value
    first, *others = (_address_text(address, folder) for address in sources.addresses_of(value))
    return [first, *others] if others else first


def _address_text(address: Address, folder: Path) -> str:
    """Spell a path relative to the working folder if it lies inside, and in full otherwise."""
    if isinstance(address, Url):
        return address.with_secrets
    if isinstance(address, ChosenMembers):
        return f"zip://{address.members}::{_address_text(address.archives, folder)}"
    spell = str if address.exists() else glob.escape  # In a glob, a `[` in a folder's name must be escaped.
    place, base = Path(os.path.normpath(Path(spell(os.getcwd()), address))), spell(str(folder))
    return str(place.relative_to(base) if place.is_relative_to(base) else place)


def _one_line(value: object) -> str:
    """Return a value as YAML. It is dumped inside a list, as a lone scalar would get a document's end mark."""
    listed = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=sys.maxsize)
    return listed.removeprefix("[").removesuffix("]\n")
