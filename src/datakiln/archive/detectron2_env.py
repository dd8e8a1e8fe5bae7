"""For `DETECTRON2_ENV_MODULE`: registers the archives in `DATAKILN_ARCHIVES` wherever detectron2 is imported."""

from datakiln.archive.read.path_manager.register import register_from_environment

__all__ = ["setup_environment"]


def setup_environment() -> None:
    register_from_environment()
