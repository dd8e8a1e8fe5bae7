"""`datakiln init`."""

import glob
import itertools
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import yaml

from datakiln.core.description import Suggestion
from datakiln.core.errors import DataError
from datakiln.core.locations import BUNDLE
from datakiln.core.settings import MAX_NAME_BYTES
from datakiln.pipeline.config.files import DEFAULT_CONFIG, read_config_file
from datakiln.pipeline.kinds import KINDS, surveyor, unknown_source

SNAKEFILE_TEXT = '''\
from datakiln import SNAKEFILE


include: SNAKEFILE


rule datakiln:
    """Bring every dataset up to date. An included file cannot set the default target, so this repeats `all`."""
    default_target: True
    input:
        rules.all.input,
'''

CONFIG_HEAD = """\
# yaml-language-server: $schema=config.schema.json
# README.md, beside this file, lists every setting. Paths are relative to the working folder.
datasets:
"""

NO_DATASETS = """\
  # my_data:
  #   kind: archive  # or mesh, or grid
  #   source: data/my_folder
"""


def make_working_folder(folder: Path, sources: Sequence[Path], *, example: bool) -> None:
    """Every source is looked at before anything is written."""
    names = list(read_config_file(BUNDLE / DEFAULT_CONFIG)["datasets"]) if example else []
    entries = ""
    for source in sources:
        names.append(_free_name(source, names))
        entries += _entry_text(names[-1], _suggestions(source, folder))
    head = (BUNDLE / DEFAULT_CONFIG).read_text(encoding="utf-8") if example else CONFIG_HEAD
    config = head + (entries if names else NO_DATASETS)

    files = {Path("Snakefile"): SNAKEFILE_TEXT.encode(), DEFAULT_CONFIG: config.encode()}
    files |= {path.relative_to(BUNDLE): path.read_bytes() for path in _bundled_files(example)}
    kept = [name for name, content in files.items() if not _write_new(folder / name, content)]
    for name in kept:
        print(f"Kept your {folder / name}.")
    if DEFAULT_CONFIG in kept and names:
        raise DataError(
            f"{folder / DEFAULT_CONFIG} exists, and was left as it is. To add the datasets, paste these lines under "
            f"its `datasets:`\n\n{config.partition('datasets:')[2].lstrip(os.linesep)}"
        )
    if DEFAULT_CONFIG not in kept:
        print(f"Wrote {folder / DEFAULT_CONFIG}:\n\n{config}")
    print(f"{'Check' if names else 'List your datasets in'} the config, then run:\n")
    print(f"  cd {shlex.quote(str(folder))} && snakemake --cores 16")


def _bundled_files(example: bool) -> Iterator[Path]:
    for pattern in ("config/*", "profiles/*/*", *(["resources/example/**/*"] if example else [])):
        for path in sorted(BUNDLE.glob(pattern)):
            if path.is_file() and path != BUNDLE / DEFAULT_CONFIG and path.suffix != ".pyc":
                yield path


def _write_new(path: Path, content: bytes) -> bool:
    """False if something else is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
    return True


def _suggestions(source: Path, folder: Path) -> list[Suggestion]:
    place, base = Path(os.path.abspath(source)), os.path.abspath(folder)
    written = place.relative_to(base) if place.is_relative_to(base) else place
    for kind in KINDS:
        if (settings := surveyor(kind).suggest(source)) is not None:
            named = Suggestion("source", str(written))
            if settings and settings[0].key == "source":
                inside, *settings = settings
                named = Suggestion("source", f"{glob.escape(str(written))}/{inside.value}", inside.comment)
            return [Suggestion("kind", kind), named, *settings]
    raise unknown_source(source)


def _free_name(source: Path, taken: Collection[str]) -> str:
    place = Path(os.path.abspath(source))
    stems = (place.name if place.is_dir() else place.name.partition(".")[0], place.parent.name, "data")
    stem = next(filter(None, (re.sub(r"[^\w-]+", "_", each).strip("_-") for each in stems)))
    stem = stem.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore")
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _entry_text(name: str, suggestions: Sequence[Suggestion]) -> str:
    lines = [f"  {_one_line(name)}:"]
    for each in suggestions:
        comment = f"  # {' '.join(each.comment.split())}" if each.comment else ""
        lines.append(f"    {each.key}: {_one_line(each.value)}{comment}")
    return "\n".join(lines) + "\n"


def _one_line(value: object) -> str:
    """YAML for a value. It is dumped inside a list, as a lone scalar would be followed by a document's end mark."""
    listed = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=sys.maxsize)
    return listed.removeprefix("[").removesuffix("]\n")
