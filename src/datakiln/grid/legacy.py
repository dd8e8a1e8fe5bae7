"""The constants of `ocean_mmap.py`, which `legacy: true` reproduces."""

FIRST_YEAR = 1990
ZERO_FILLED = ("sss", "ssh", "slp", "wind", "mld", "sst", "ice", "co2", "chl")
TARGET_UPPER = 700.0
TINY_MEAN = 1e-6
TINY_TARGET_SCALE = 1e8


def first_year_read(first_year: int, window: int) -> int:
    """With the lead-in, which is whole years."""
    return max(first_year - window // 12, FIRST_YEAR)
