import pytest

from tests.grid.downloads.products import Downloads


@pytest.fixture
def downloads(project):
    return Downloads(project)
