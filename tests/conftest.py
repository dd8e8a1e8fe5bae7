import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.project import Project

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def samples():
    """Files that other programs wrote, and that may not be kept in this repository."""
    if not os.environ.get("DATAKILN_SAMPLES"):
        pytest.skip("DATAKILN_SAMPLES is not set")
    return Path(os.environ["DATAKILN_SAMPLES"]).resolve(strict=True)
