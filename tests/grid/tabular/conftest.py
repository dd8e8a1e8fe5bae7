import pytest

from tests.grid.tabular.files import Described, write


@pytest.fixture
def described(tmp_path):
    """Return a function that saves a table, and describes it under the given `ReadOptions`."""
    return lambda content, name="t.csv", **options: Described(write(tmp_path / name, content), tmp_path, **options)
