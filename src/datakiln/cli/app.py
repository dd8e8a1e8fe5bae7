"""The commands and their flags. Each imports its code when it runs, so that `--help` answers at once."""

import functools
import io
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datakiln.cli import archive
from datakiln.core.disk import disable_hdf5_locks
from datakiln.core.errors import DataError, collected_warnings
from datakiln.pipeline.run.console import exit_on_error

if TYPE_CHECKING:
    from datakiln.pipeline.config.validation import Config

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(archive.app, name="archive", help="Look inside an archive.")

ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", help="A config file, in place of config/config.yaml. May be repeated."),
]
StorageOptions = Annotated[str, typer.Option(help="What fsspec needs to open a URL, such as '{anon: true}'.")]
Directory = Annotated[Path, typer.Option("--directory", "-d", help="The working folder.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"datakiln {version('datakiln')}")
        raise typer.Exit


@app.callback()
def _datakiln(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Turn raw scientific data into training-ready files. `snakemake --cores 16` does the building."""


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The working folder to make.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            help="Files, folders, globs or URLs. Products that belong together become one dataset.",
        ),
    ] = None,
    example: Annotated[bool, typer.Option("--example", help="Add the example's data and datasets.")] = False,
    storage_options: StorageOptions = "{}",
) -> None:
    """Make a working folder, with a config written from a look at each source. Overwrites nothing."""
    from datakiln.cli.init import make_working_folder

    make_working_folder(folder, sources or [], _mapping_in(storage_options), example=example)


@app.command()
def status(configfile: ConfigFiles = None, directory: Directory = Path()) -> None:
    """Say what a run would rebuild, and why. Exits with 1 if anything is stale."""
    from datakiln.cli.status import show_status

    raise typer.Exit(0 if show_status(_enter(directory, configfile)) else 1)


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(help="A source or its URL, a result folder, or a file of either.")],
    storage_options: StorageOptions = "{}",
) -> None:
    """Describe a source or a result."""
    from datakiln.cli.inspect import show_description

    show_description(path, _mapping_in(storage_options))


@app.command()
def verify(path: Annotated[Path, typer.Argument(help="A result folder, an .ffr file or a TFRecord file.")]) -> None:
    """Check every byte against its checksum. Exits with 1 on damage."""
    from datakiln.cli.verify import verify_path

    print(verify_path(path))


@app.command()
def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="List what would go, and remove nothing.")] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Also remove downloads that the config does not name, and results whose sources are gone."
        ),
    ] = False,
    configfile: ConfigFiles = None,
    directory: Directory = Path(),
) -> None:
    """Free the store of what is neither published nor needed by the current config."""
    from datakiln.cli.clean import clean_store

    clean_store(_enter(directory, configfile), dry_run=dry_run, force=force)


def _mapping_in(text: str) -> dict[str, object]:
    import yaml

    with suppress(yaml.YAMLError):
        if isinstance(mapping := yaml.safe_load(text), dict):
            return mapping
    raise DataError("`--storage-options` takes a mapping in YAML.\nWrite it as in --storage-options '{anon: true}'.")


def _enter(directory: Path, files: list[Path] | None) -> "Config":
    """Change to the working folder and read the config. As for Snakemake, `files` are relative to where we were."""
    from datakiln.pipeline.config.files import gather_config
    from datakiln.pipeline.config.validation import validate_config

    absolute = [file.absolute() for file in files or []]
    os.chdir(directory)
    return validate_config(gather_config(absolute))


def main() -> None:
    """Run the `datakiln` command. Warnings and errors about the data are shown as plain lines."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly when the reader of a pipe, such as `head`, does.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # File names need not be UTF-8.
    show_once = functools.cache(lambda message: print(f"warning: {message}", file=sys.stderr))
    disable_hdf5_locks()
    with exit_on_error(), collected_warnings(show_once):
        app(prog_name="datakiln")
