"""`datakiln init`, which makes a working folder."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from datakiln.cli.proposals import datasets_text
from datakiln.core.addresses import without_secrets
from datakiln.core.errors import DataError
from datakiln.core.locations import BUNDLE
from datakiln.pipeline.config.files import DEFAULT_CONFIG, read_config_file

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
  #   kind: archive  # or grid, mesh or records
  #   source: data/my_folder
"""


def make_working_folder(folder: Path, sources: Sequence[str], options: Mapping[str, Any], *, example: bool) -> None:
    """Write a Snakefile, profiles and a config for `sources` into `folder`.

    None of it is written if a source is bad.
    """
    taken = list(read_config_file(BUNDLE / DEFAULT_CONFIG)["datasets"]) if example else []
    entries, has_datasets = datasets_text(sources, folder, taken, options), bool(sources or example)
    head = (BUNDLE / DEFAULT_CONFIG).read_text(encoding="utf-8") if example else CONFIG_HEAD
    config = head + (entries if has_datasets else NO_DATASETS)
    shown = re.sub("(storage_options:).*", r"\1 ...", without_secrets(config))

    files = {Path("Snakefile"): SNAKEFILE_TEXT.encode(), DEFAULT_CONFIG: config.encode()}
    files |= {path.relative_to(BUNDLE): path.read_bytes() for path in _bundled_files(example)}
    kept = [name for name, content in files.items() if not _write_new(folder / name, content)]
    for name in kept:
        print(f"Kept your {folder / name}.")
    if DEFAULT_CONFIG in kept and has_datasets:
        raise DataError(
            f"{folder / DEFAULT_CONFIG} exists, and was left as it is. To add the datasets, paste these lines under "
            f"its `datasets:`\n\n{shown.partition('datasets:')[2].lstrip(os.linesep)}"
        )
    if DEFAULT_CONFIG not in kept:
        print(f"Wrote {folder / DEFAULT_CONFIG}:\n\n{shown}")
    print(f"{'Check' if has_datasets else 'List your datasets in'} the config, then run:\n")
    print(f"  cd {shlex.quote(str(folder))} && snakemake --cores 16")


def _bundled_files(example: bool) -> Iterator[Path]:
    """Yield the installed files that a working folder gets a copy of."""
    for pattern in ("config/*", "profiles/*/*", *(["resources/example/**/*"] if example else [])):
        for path in sorted(BUNDLE.glob(pattern)):
            if path.is_file() and path != BUNDLE / DEFAULT_CONFIG and path.suffix != ".pyc":
                yield path


def _write_new(path: Path, content: bytes) -> bool:
    """Write the file unless it exists. Return whether it then holds `content`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
    return True
