"""The module to name in `DETECTRON2_ENV_MODULE`, so that importing detectron2 registers datakiln's archives."""

from datakiln.archive.read.registration import register_from_environment

__all__ = ["setup_environment"]


def setup_environment() -> None:
    """Register the archives in `DATAKILN_ARCHIVES`. detectron2 calls this in every process that imports it."""
    register_from_environment()
