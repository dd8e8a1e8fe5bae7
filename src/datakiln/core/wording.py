"""Numbers, foreign text and system errors as messages and reports spell them."""

import errno
import re

_NO_SPACE = "Free some space (`datakiln clean` may help), and try again."
_REMEDIES = {
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EFBIG: "Raise the limit on a file's size (`ulimit -f`), or put `output_dir` on a disk without one.",
    errno.EACCES: "Check its permissions, and those of its folder.",
    errno.ENOENT: "Check the path.",
}
# All control characters but the line break and the tab, and those that reverse the direction of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Return the text with its control characters spelled as escapes, so that a source cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Return a count with its noun, such as "1 split", "2,000 cells" or, given the plural, "3 indexes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def size_text(size: float) -> str:
    """Return a number of bytes in decimal units, such as "13.6 GB"."""
    if size < 1000:
        return f"{size:.0f} B"
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 999.95:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:,.1f} TB"


def duration_text(seconds: float) -> str:
    """Return a rough duration, such as "45 s", "12 min" or "1.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def os_error_text(error: OSError) -> str:
    """Return a message that names the file, what the system said of it, and the remedy if there is a usual one."""
    if error.errno is None or error.strerror is None:
        return printable(str(error))
    place = f"{error.filename}: " if error.filename else ""
    return printable(f"{place}{error.strerror.rstrip('.')}. {_REMEDIES.get(error.errno, '')}".rstrip())
