"""Means and standard deviations that are gathered piece by piece, in float64."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# A variance from one pass over the squares loses digits where the mean dwarfs the spread. If it would lose more than
# four of float64's sixteen, a second pass is made.
MOST_CANCELLATION = 1e4


@dataclass(frozen=True)
class ComponentMoments:
    """The number, mean and spread of the finite values of a field. Each array is (components,)."""

    count: NDArray[np.float64]
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]
    """The sum of squared distances from the mean."""

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> Self:
        """Measure (components, samples) values."""
        # einsum, unlike BLAS, adds in one order whatever the number of threads.
        samples = values.shape[1]
        total, raw = np.einsum("ij->i", values), np.einsum("ij,ij->i", values, values)
        mean = total / max(samples, 1)
        squares = raw - total * mean
        if (squares * MOST_CANCELLATION >= raw).all():
            return cls(np.full(len(values), float(samples)), mean, squares)
        # Either some values are not finite, or the mean dwarfs the spread. Both need a second pass.
        finite = np.isfinite(values)
        count = finite.sum(axis=1, dtype=np.float64)
        mean = np.where(finite, values, 0).sum(axis=1) / np.maximum(count, 1)
        centred = np.where(finite, values - mean[:, None], 0)
        return cls(count, mean, np.einsum("ij,ij->i", centred, centred))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Combine the moments of several sets of values into those of all of them."""
        counts, means = np.array([part.count for part in parts]), np.array([part.mean for part in parts])
        count = counts.sum(axis=0)
        mean = (counts * means).sum(axis=0) / np.maximum(count, 1)
        between = (counts * (means - mean) ** 2).sum(axis=0)
        return cls(count, mean, np.sum([part.squares for part in parts], axis=0) + between)

    def times(self, copies: int) -> Self:
        """Return the moments of that many copies of the values."""
        return type(self)(self.count * copies, self.mean, self.squares * copies)

    def to_json(self) -> dict[str, Any]:
        """Return `mean`, `std` and `count` as lists. A component with no finite value has None for the first two."""

        def where_known(values: NDArray[np.float64]) -> list[float | None]:
            return [
                float(value) if count and np.isfinite(value) else None
                for value, count in zip(values, self.count, strict=True)
            ]

        std = np.sqrt(self.squares / np.maximum(self.count, 1))
        return {"mean": where_known(self.mean), "std": where_known(std), "count": [int(count) for count in self.count]}
