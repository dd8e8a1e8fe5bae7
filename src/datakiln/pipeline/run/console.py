"""What a job says: one line or message to the terminal, and the same with times and tracebacks to its log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.progress import logger
from datakiln.core.wording import os_error_text


@contextmanager
def logging_to(log: Path, job: str) -> Iterator[None]:
    """Send the library's log to `log` and, with `job` before each line, to the terminal."""
    log.parent.mkdir(parents=True, exist_ok=True)
    file = logging.FileHandler(log, "a", "utf-8", errors="backslashreplace")
    file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("%(job)s: %(message)s", defaults={"job": job}))
    terminal.addFilter(lambda record: logging.DEBUG < record.levelno < logging.ERROR)
    logger.setLevel(logging.DEBUG)
    logger.propagate = logging.raiseExceptions = False  # A log on a full disk must not bury the message.
    logger.handlers = [file, terminal]
    try:
        yield
    finally:
        logger.handlers = []
        with suppress(OSError):
            file.close()


def failure_text(error: Exception, dataset: str, log: Path) -> str:
    """The message for the user. The traceback goes to the log."""
    match error:
        case DataError():
            text = str(error).removeprefix(f"{dataset}: ")
        case OSError():
            text = os_error_text(error)
        case MemoryError():
            text = "the job ran out of memory. Give it more, or run fewer jobs at once."
        case _:
            text = f"datakiln failed unexpectedly ({type(error).__name__}: {error}).\nPlease report this, with {log}."
    logger.error("%s", text, exc_info=None if isinstance(error, DataError) else error)
    return f"{dataset}: {text}"


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the process with the bare message of a `DataError` or an `OSError`."""
    try:
        yield
    except DataError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(os_error_text(error))
