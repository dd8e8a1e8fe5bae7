"""Registers archives with an iopath path manager, in this process and in those that it starts."""

import json
import os
import sys
from importlib.util import find_spec
from typing import Any

from iopath.common.file_io import g_pathmgr

from datakiln.archive.read.archive import Archive
from datakiln.archive.read.iopath_handler import SCHEME, FFRecordHandler, archive_of, merge_handlers
from datakiln.archive.read.reader import PathName
from datakiln.core.errors import DataError, warn

# A spawned worker starts afresh, so what its parent did reaches it through two variables that hold JSON.
# This one maps each prefix that was registered with detectron2 to the archive's path and the local prefix.
_REGISTERED = "_DATAKILN_REGISTERED"
# This one maps each archive's path to the id of the process that first opened it, and the digest that it had.
_VERSIONS = "_DATAKILN_VERSIONS"


def register_ffrecord_handler(
    ffr_file: PathName,
    ffr_prefix: PathName | None = None,
    local_prefix: PathName | None = "datasets",
    *,
    path_manager: Any = None,
) -> None:
    """Serve `ffr_file` as `ffrecord://<ffr_prefix>/`, and point detectron2's built-in datasets there.

    Call it before importing `detectron2.data`. By default it registers with detectron2's `PathManager`, or without
    detectron2 with iopath's global one.
    """
    handler = FFRecordHandler(ffr_file, ffr_prefix, local_prefix)
    _require_parents_version(archive_of(handler))
    if "detectron2.data" in sys.modules and os.environ.get("DETECTRON2_DATASETS") != SCHEME:
        warn("`detectron2.data` was imported first, so its built-in datasets keep their paths. Register before that.")
    manager = path_manager or _default_manager()
    if isinstance(earlier := manager._path_handlers.get(SCHEME), FFRecordHandler):
        merge_handlers(earlier, handler)
    else:
        manager.register_handler(handler)
    os.environ["DETECTRON2_DATASETS"] = SCHEME
    if path_manager is None and manager is not g_pathmgr:
        arguments = [os.path.abspath(ffr_file), os.fspath(local_prefix or "")]
        os.environ[_REGISTERED] = json.dumps(_inherited(_REGISTERED) | {os.fspath(ffr_prefix or ""): arguments})
        os.environ.setdefault("DETECTRON2_ENV_MODULE", "datakiln.archive.detectron2_env")


def register_from_environment() -> None:
    """Register the archives in `DATAKILN_ARCHIVES`, and those that a parent process registered with detectron2."""
    datasets = os.environ.get("DETECTRON2_DATASETS", SCHEME)
    local_prefix = "datasets" if datasets == SCHEME else os.path.expanduser(datasets)
    archives: dict[str, list[str]] = {}
    for item in filter(str.strip, os.environ.get("DATAKILN_ARCHIVES", "").split(",")):
        prefix, file = map(str.strip, item.split("=", 1) if "=" in item else ("", item))
        if prefix in archives:
            raise DataError(f"DATAKILN_ARCHIVES has two archives under `{prefix}`.\nGive each a prefix of its own.")
        archives[prefix] = [os.path.expanduser(file), local_prefix]
    archives |= _inherited(_REGISTERED)
    if not archives:
        raise DataError("DATAKILN_ARCHIVES is not set.\nSet it to the archives, such as coco=results/coco/coco.ffr.")
    for prefix, (file, local) in archives.items():
        register_ffrecord_handler(file, prefix, local)


def _require_parents_version(archive: Archive) -> None:
    """Keep a worker, which registers by path, from serving other contents than the process that started it."""
    versions, path = _inherited(_VERSIONS), os.path.abspath(archive.path)
    opener, digest = versions.get(path, (os.getpid(), ""))
    if opener == os.getpid():
        os.environ[_VERSIONS] = json.dumps(versions | {path: [opener, archive.digest]})
    elif digest != archive.digest:
        raise DataError(
            f"{path} was replaced after the process that started this one had registered it.\n"
            "Start that program again. To rebuild while it trains, give it a copy of the archive."
        )


def _inherited(variable: str) -> dict[str, Any]:
    """Return the JSON object in an environment variable, which is empty if the variable is not set."""
    return dict(json.loads(os.environ.get(variable, "{}")))


def _default_manager() -> Any:
    """Return detectron2's path manager if detectron2 is installed, and otherwise iopath's global one."""
    if find_spec("detectron2") is None:
        return g_pathmgr
    from detectron2.utils.file_io import PathManager

    return PathManager
