"""The command line of a job's process, and what it says: messages to the terminal, and more to its log."""

import argparse
import atexit
import gc
import logging
import os
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from datakiln.core.disk import disable_hdf5_locks
from datakiln.core.errors import DataError
from datakiln.core.progress import logger
from datakiln.core.wording import os_error_text, printable
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import Entry, Failure

INTERRUPTED = 128 + signal.SIGINT
_PROGRESS_LINE = re.compile(r"^\S+ \S+ INFO (.*)$", re.MULTILINE)


@contextmanager
def job_process() -> Iterator[tuple[DatasetStore, argparse.Namespace]]:
    """Parse a job's command line and open its log. A failure is noted in the store, and ends the process."""
    arguments = _parse_arguments()
    file: Path = arguments.file
    store, error_file = DatasetStore(file.parents[2], file.parent.name), file.with_suffix(".error")
    disable_hdf5_locks()
    skip_final_collection()
    speaker = f"{store.dataset} {Entry(file.with_suffix('')).label}".strip()
    with _logging_to(arguments.log, None if arguments.quiet else speaker):
        if arguments.attempt > 1 and (failure := Failure.read(error_file)) and failure.lasting:
            message = _failure_text(DataError(failure.message), store.dataset, arguments.log)
            sys.exit(1 if arguments.quiet else message)
        try:
            error_file.unlink(missing_ok=True)
            yield store, arguments
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except Exception as error:
            message = _failure_text(error, store.dataset, arguments.log)
            try:
                Failure(message, lasting=isinstance(error, DataError)).write(error_file)
            except OSError:  # The failure may be a full disk.
                arguments.quiet = False
            sys.exit(1 if arguments.quiet else message)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the process with the bare message of a `DataError` or an `OSError`, and with none after Ctrl-C."""
    try:
        yield
    except DataError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(os_error_text(error))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def skip_final_collection() -> None:
    """Spare the process Python's last search for garbage, which is a tenth of the time of a short job or run."""
    atexit.register(gc.freeze)


def latest_progress(log: Path) -> str:
    """Return the last line of progress that a running job has logged, or "" if there is none."""
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 1000))
        return "".join(_PROGRESS_LINE.findall(file.read().decode(errors="replace"))[-1:])
    return ""


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--file", type=Path, required=True, help="the file in the store that says what to do")
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--attempt", type=int, default=1)
    parser.add_argument("--quiet", action="store_true", help="leave the terminal to the run, which shows what it finds")
    return parser.parse_args()


@contextmanager
def _logging_to(log: Path, speaker: str | None) -> Iterator[None]:
    """Send the library's log to `log` and, if there is a `speaker` to put before each line, to the terminal."""
    log.parent.mkdir(parents=True, exist_ok=True)
    file = logging.FileHandler(log, "a", "utf-8", errors="backslashreplace")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("%(job)s: %(message)s", defaults={"job": speaker}))
    terminal.addFilter(lambda record: logging.DEBUG < record.levelno < logging.ERROR)
    logger.setLevel(logging.DEBUG)
    logger.propagate = logging.raiseExceptions = False  # A log on a full disk must not bury the message.
    logger.handlers = [file, terminal] if speaker else [file]
    try:
        yield
    finally:
        logger.handlers = []
        with suppress(OSError):
            file.close()


def _failure_text(error: Exception, dataset: str, log: Path) -> str:
    """Return the message for the user. The traceback goes to the log."""
    match _system_error_behind(error) or error:
        case DataError():
            text = str(error).removeprefix(f"{dataset}: ")
        case OSError() as system_error:
            text = os_error_text(system_error)
        case MemoryError():
            text = "the job ran out of memory. Give it more, or run fewer jobs at once."
        case _:
            text = f"datakiln failed unexpectedly ({type(error).__name__}: {error}).\nPlease report this, with {log}."
    logger.error("%s", text, exc_info=None if isinstance(error, DataError) else error)
    return printable(f"{dataset}: {text}")


def _system_error_behind(error: BaseException | None) -> OSError | None:
    """HDF5 buries the system's error in a paragraph of its own, and raises more errors as it closes the file."""
    while error is not None and not isinstance(error, DataError):
        if match := re.search(r"\berrno = (\d+)", str(error)):
            return OSError(int(match[1]), os.strerror(int(match[1])))
        error = error.__context__
    return None
