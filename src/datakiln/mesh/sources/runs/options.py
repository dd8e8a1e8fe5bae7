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
