import pytest

from tests.grid.arrays.field import Kiln


@pytest.fixture
def kiln(project):
    return Kiln(project)
