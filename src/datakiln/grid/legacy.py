"""Everything that `legacy: true` changes, in order to reproduce the numbers of the one-off script `ocean_mmap.py`.

No other module asks whether `legacy` is set. Each takes the `Conventions` that `conventions_of` returns.
"""

from dataclasses import dataclass
from typing import Literal

from datakiln.grid.splits import Dates, first_day

TINY_TARGET_MEAN = 1e-6
TINY_TARGET_SCALE = 1e8


@dataclass(frozen=True)
class Conventions:
    """The choices in which datakiln and `ocean_mmap.py` differ. The defaults are datakiln's."""

    precision: Literal["float32", "float64"] = "float64"
    """The type that values are cast to before any arithmetic."""
    keeps_axes_as_found: bool = False
    """Whether absent meridians and parallels stay absent, and longitudes stay in mixed conventions."""
    zero_filled: tuple[str, ...] = ()
    """The channels whose missing values count as 0, both in the fit and in the cube."""
    default_target_upper: float | None = None
    caps_after_normalizing: bool = False
    """Whether `target_upper` is compared with normalized values, in place of physical ones."""
    scales_tiny_target: bool = False
    """Whether a target whose mean is below `TINY_TARGET_MEAN` is multiplied by `TINY_TARGET_SCALE` unasked."""
    earliest_year: int | None = None
    """If set, earlier data is dropped, and the steps before a split's first label are whole years that the fit sees."""

    def label_dates(self, dates: Dates) -> Dates:
        """Return the dates of a split that can hold labels."""
        if self.earliest_year is None:
            return dates
        return max(dates[0], self.earliest_year, key=first_day), dates[1]

    def fit_dates(self, dates: Dates, window: int) -> Dates:
        """Return the dates that a fit on this split sees."""
        if self.earliest_year is None:
            return dates
        return max(first_day(dates[0])[0] - window // 12, self.earliest_year), dates[1]


_OCEAN_MMAP = Conventions(
    precision="float32",
    keeps_axes_as_found=True,
    zero_filled=("sss", "ssh", "slp", "wind", "mld", "sst", "ice", "co2", "chl"),
    default_target_upper=700.0,
    caps_after_normalizing=True,
    scales_tiny_target=True,
    earliest_year=1990,
)


def conventions_of(legacy: bool) -> Conventions:
    return _OCEAN_MMAP if legacy else Conventions()
