import pytest

from tests.grid.tables import Sea


@pytest.fixture
def sea(project):
    return Sea(project)
