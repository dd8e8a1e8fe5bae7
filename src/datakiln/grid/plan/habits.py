"""What the pipeline must know of a grid's files in order to download and unpack them."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from datakiln.core.errors import DataError
from datakiln.core.file_habits import FileHabits
from datakiln.grid.expression import Expression
from datakiln.grid.formats.detection import patterns_of_data_in
from datakiln.grid.settings import GridSettings
from datakiln.grid.source_settings import SourceSettings
from datakiln.grid.timeline import DAY, HOUR, Timeline, seconds_of

MOST_YEARS = 2000


def dates_needed(settings: GridSettings, source: object) -> list[datetime]:
    """Return the start of each day, or of each hour that has a file, in the splits and their lead-ins."""
    own = source if isinstance(source, SourceSettings) else settings.all_sources["source"]
    timeline, moments = Timeline(settings.time_step), set[int]()
    lags = [
        max((max(lags) for lags in Expression(text).lags.values()), default=0) for text in settings.derived.values()
    ]
    history = settings.window - 1 + min(settings.leads, default=0) + sum(lags)
    step = int(timeline.starts(1) - timeline.starts(0))
    # Where a step is made of several records, which hours have one is not known.
    interval = HOUR if own.aggregate or own.points or own.shift else min(step, DAY)
    for name, split in settings.all_splits.items():
        for dates in split.ranges:
            first, stop = timeline.seconds_between(dates)
            if stop - first > MOST_YEARS * 366 * DAY:
                raise DataError(
                    f"`{name}` spans over {MOST_YEARS:,} years, whose files cannot all be asked for.\nCorrect `splits`."
                )
            first = int(timeline.starts(max(0, int(timeline.steps_at(first)) - history))) - own.shift_seconds
            # A total is stamped with its end, so the last one lies just past the split.
            stop += bool(own.quantities or own.aggregate == "sum") - own.shift_seconds
            moments.update(range(first - first % interval, stop, interval))
    return list(_as_datetimes(sorted(moments)))


def _as_datetimes(moments: list[int]) -> Iterator[datetime]:
    origin = int(seconds_of("standard", 2000, 1, 1))
    first, last = (int(seconds_of("standard", year, 1, 3)) for year in (1, 9999))
    return (datetime(2000, 1, 1) + timedelta(seconds=moment - origin) for moment in moments if first <= moment <= last)


FILES = FileHabits(
    stays_packed=r".*\.(csvp?|tsvp?|tab|txt|dat|asc)\.gz|.*\.xlsx",
    inside=patterns_of_data_in,
    reads_remote_zarr=True,
    dates_needed=dates_needed,
)
