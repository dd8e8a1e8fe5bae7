"""Makes errors of VTK's complaints. Left alone, it prints them and goes on with an empty or half-read dataset."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow

from datakiln.core.errors import DataError

_HARMLESS = re.compile(
    "InformationKey"  # A note beside an array, such as its range, which VTK cannot read back if it is NaN.
    "|Could not locate key"  # Such a note by a reader that is not imported, as in what ParaView saves from Exodus.
    "|Skipping BC_t node"  # A boundary of a CGNS file, which is then not there for `node_types` to name.
    "|with older reader version"
)


@contextmanager
def failing_on_complaints(place: object) -> Iterator[None]:
    """Raise a `DataError` about `place` for the first error or warning that VTK reports inside."""
    window, previous = vtkStringOutputWindow(), vtkOutputWindow.GetInstance()
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    vtkOutputWindow.SetInstance(window)
    try:
        yield
    finally:
        vtkOutputWindow.SetInstance(previous)
    # A message is a line that names VTK's own source file, and then the text, after the reader's class and address.
    _, *messages = re.split(r"^(?:ERROR|Warning|Generic Warning): In .*\n", text_of(window.GetOutput()), flags=re.M)
    for message in messages:
        if not _HARMLESS.search(message):
            reason = " ".join(re.sub(r"^\w+ \(0x\w+\): ", "", message).split())[:300].rstrip(".!")
            raise DataError(f"{place} cannot be read: {reason}.\nWrite or copy it again, or name the run in `exclude`.")


def text_of(text: str | bytes) -> str:
    """Return a name or a message as text. VTK gives bytes for one that is not UTF-8."""
    return text.decode(errors="replace") if isinstance(text, bytes) else text
