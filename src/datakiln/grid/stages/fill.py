"""The setting `fill`: an input's missing values, from its climatology or from the nearest cell that has one."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datakiln.core.disk import require_space
from datakiln.core.threads import ordered_map
from datakiln.grid.grid import Grid
from datakiln.grid.normalizer import Fit, NormalizerMaps, normalized
from datakiln.grid.stages.tiles import ChannelReader, Tile


class FilledChannel:
    """One channel with its gaps filled, in a scratch file.

    The nearest cell may lie in any tile, so it is made first.
    """

    def __init__(
        self, reader: ChannelReader, fit: Fit, maps: NormalizerMaps, name: str, land: NDArray[np.bool_], path: Path
    ) -> None:
        self._reader, self._fit, self._maps, self._name, self._land, self._path = reader, fit, maps, name, land, path
        self._shape = (len(reader.timeline.steps), *reader.grid.shape)

    def write(self, steps: range, threads: int) -> None:
        """Fill these steps, which are the cube's first. Any later ones lie in the future, and stay missing."""
        require_space(self._path.parent, 8 * int(np.prod(self._shape)))
        with self._path.open("wb") as file:
            for values in ordered_map(self._filled, self._reader.whole_maps(np.array(steps)), threads):
                file.write(values.data)
            for _ in range(len(steps), self._shape[0]):
                file.write(np.full(self._shape[1:], np.nan).data)

    def values(self, tile: Tile) -> NDArray[np.float64]:
        """Return a tile's values in physical units."""
        first = tile.steps.start - self._reader.timeline.start
        return np.array(
            np.memmap(self._path, np.float64, "r", shape=self._shape)[first : first + len(tile.steps), tile.rows]
        )

    def _filled(self, tile: Tile) -> NDArray[np.float64]:
        values = np.array(tile.values(self._name), np.float64, order="C")
        values[np.isnan(normalized(self._fit, self._name, values))] = np.nan  # A logarithm cannot take these.
        observed = ~np.isnan(values)
        for method in self._fit.fill[self._name]:
            missing = np.isnan(values) & ~self._land
            if method == "climatology":
                values[missing] = tile.climatology(self._maps, self._name)[missing]
                continue
            for step in np.flatnonzero(missing.any(axis=(1, 2)) & observed.any(axis=(1, 2))):
                values[step][missing[step]] = values[step].ravel()[
                    nearest_cells(self._reader.grid, observed[step], missing[step])
                ]
        return values


def nearest_cells(grid: Grid, observed: NDArray[np.bool_], wanted: NDArray[np.bool_]) -> NDArray[Any]:
    """Return, for each wanted cell, the flat position of the observed cell that is nearest on the sphere."""
    from scipy.ndimage import binary_erosion
    from scipy.spatial import KDTree

    # Only a cell at the rim of the observed area can be the nearest to one outside it.
    rim = observed & ~binary_erosion(observed, np.ones((3, 3)))
    _, nearest = KDTree(grid.unit_vectors[rim]).query(grid.unit_vectors[wanted])
    return np.asarray(np.flatnonzero(rim)[nearest])
