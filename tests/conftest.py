import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import Lab
from tests.project import Project

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def unbuilt_lab(tmp_path):
    return Lab(tmp_path / "unbuilt").stock()


@pytest.fixture(scope="session")
def first_lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab")).stock()
    lab.snakemake()
    return lab


@pytest.fixture
def lab(first_lab, tmp_path):
    """One small dataset of each kind, built by the real workflow. The copy keeps times and hard links."""
    subprocess.run(["cp", "-a", first_lab.folder, tmp_path / "lab"], check=True)
    return Lab(tmp_path / "lab")


@pytest.fixture(scope="session")
def samples():
    """Files that other programs wrote, and that may not be kept in this repository."""
    if not os.environ.get("DATAKILN_SAMPLES"):
        pytest.skip("DATAKILN_SAMPLES is not set")
    return Path(os.environ["DATAKILN_SAMPLES"]).resolve(strict=True)
