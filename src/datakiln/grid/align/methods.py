"""The names of the ways to align a source. They are apart from the settings so that a job need not import those."""

from typing import Literal

Aggregation = Literal["mean", "sum", "min", "max", "first"]
RegridMethod = Literal["conservative", "bilinear", "nearest"]
TimeRole = Literal["static", "climatology", "yearly", "monthly", "daily"]
