"""Progress of long work, as whole lines, which stay readable in a cluster's log and among other jobs' output."""

import logging
import math
import threading
from time import monotonic

from datakiln.core.wording import duration_text, size_text

FIRST_LINE_SECONDS = 3.0
LINE_SECONDS = 10.0

logger = logging.getLogger("datakiln")


class Progress:
    """Logs the share done, the rate and the time left. Short work logs nothing. Safe to advance from threads."""

    def __init__(self, doing: str, total: int | None, unit: str = "bytes") -> None:
        self._doing, self._total, self._unit = doing, total, unit
        self._done = 0
        self._start = monotonic()
        self._next_line = self._start + FIRST_LINE_SECONDS
        self._lock = threading.Lock()

    def advance(self, amount: int) -> None:
        """Count that many more units as done, and log a line if one is due."""
        with self._lock:
            self._done += amount
            now = monotonic()
            if now < self._next_line or not 0 < self._done < (self._total or math.inf):
                return
            self._next_line = now + LINE_SECONDS
            rate = self._done / (now - self._start)
            if self._total is None:
                logger.info("%s %s so far, %s/s", self._doing, self._amount_text(self._done), self._amount_text(rate))
                return
            logger.info(
                "%s %d%% of %s, %s/s, %s left",
                self._doing,
                100 * self._done // self._total,
                self._amount_text(self._total),
                self._amount_text(rate),
                duration_text((self._total - self._done) / rate),
            )

    def _amount_text(self, amount: float) -> str:
        if self._unit == "bytes":
            return size_text(amount)
        decimals = 0 if amount >= 10 or amount % 1 == 0 else 2
        return f"{amount:,.{decimals}f} {self._unit}"
