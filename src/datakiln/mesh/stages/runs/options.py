"""The settings that comparing and assembling decoded runs depend on."""

from dataclasses import dataclass

LAYOUT_FILE = "layout.json"
"""What comparing the runs hands to assembling: the kind, type and shape that each field has in every split."""


@dataclass(frozen=True)
class CompareOptions:
    """Which decoded runs to compare, and what they must offer."""

    splits: tuple[tuple[str, tuple[str, ...]], ...]
    """Each split, with the labels of the stages that decoded its runs."""
    boundaries: tuple[str, ...]
    """The names and patterns of `node_types`."""
    memmap: bool
    """Whether the runs must fit the `memmap` export."""


@dataclass(frozen=True)
class AssembleOptions:
    """How to store a split's runs."""

    tiled: bool
    """Whether to store a static field once for each frame."""
    gzip: bool
    """Whether to compress what is written."""
