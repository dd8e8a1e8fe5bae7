"""The settings that decoding a run depends on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DecodeOptions:
    """All that decides a run's arrays, besides its files."""

    fields: tuple[tuple[str, tuple[str, ...]], ...] | None = None
    """Each field's name, with the source's fields that are its components. None keeps all, under their own names."""
    dimensions: int = 3
    node_types: tuple[tuple[str, int], ...] = ()
    """Names or patterns of boundaries, each with the type of its nodes. Later entries win."""
    cell_type: str | None = None
    """The type of the cells of an `.npz` or `.h5` file, if the settings name it."""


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
