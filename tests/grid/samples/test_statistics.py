"""The fit gives scikit-learn's numbers, in memory that does not grow with the number of values."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest

from datakiln.grid.align import statistics
from datakiln.grid.align.statistics import statistics_of
from tests.grid.tables import SCALERS

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "one": np.array([2.5]),
    "two": np.array([1.0, 4.0]),
    "normal": RANDOM.normal(101325, 900, 300_002),
    "ascending": np.arange(20_003.0) ** 2,
    "mostly zero": np.where(RANDOM.random(20_000) < 0.7, 0, RANDOM.random(20_000)),
    "classes": RANDOM.integers(-2, 2, 20_001).astype(float),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize(
    ("memory", "margin"), [(1 << 25, 4), (64_000, 4), (32_000, 0.2)], ids=["ample", "small", "unlucky"]
)
def test_quartiles_are_exact_whatever_the_memory_and_the_luck(column, memory, margin):
    values = COLUMNS[column]
    with mock.patch.multiple(statistics, HELD_BYTES=4 * memory, SAMPLE_BYTES=memory, STANDARD_ERRORS=margin):
        found = statistics_of(lambda: np.array_split(values, 7), "robust", held_as="f8", precision="f8")
    expected = SCALERS["robust"]().fit(values[:, None])
    assert (found.count, found.center, found.spread or 1) == (len(values), expected.center_[0], expected.scale_[0])


@pytest.mark.parametrize("column", COLUMNS)
def test_the_mean_and_the_deviation_are_scikit_learns_however_the_values_are_divided(column):
    values = COLUMNS[column]
    found, other = (
        statistics_of(lambda n=n: np.array_split(values, n), "standard", held_as="f8", precision="f8") for n in (1, 13)
    )
    expected = SCALERS["standard"]().fit(values[:, None])
    np.testing.assert_allclose([found.center, found.spread or 1], [expected.mean_[0], expected.scale_[0]], rtol=1e-13)
    assert found == other


@pytest.mark.parametrize("scaler", SCALERS)
def test_80_mb_of_values_are_fitted_in_a_tenth_of_that(scaler):
    def pieces():
        return (np.random.default_rng(step).random(50_000) for step in range(200))

    tracemalloc.start()
    with mock.patch.multiple(statistics, HELD_BYTES=1 << 21, SAMPLE_BYTES=1 << 19):
        found = statistics_of(pieces, scaler, held_as="f8", precision="f8")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6
    assert found.spread == pytest.approx({"robust": 0.5, "standard": 12**-0.5, "minmax": 1}[scaler], rel=2e-3)
