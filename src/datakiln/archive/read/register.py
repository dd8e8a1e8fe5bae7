"""Registering archives with a path manager, in this process and in those that it starts."""

import json
import os
import sys
from importlib.util import find_spec
from typing import Any

from iopath.common.file_io import g_pathmgr

from datakiln.archive.read.handler import SCHEME, FFRecordHandler, merge_handlers
from datakiln.archive.read.reader import PathName
from datakiln.core.errors import DataError, warn

# A spawned worker starts afresh, so what its parent registered reaches it through this variable.
_INHERITED = "_DATAKILN_REGISTERED"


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
        os.environ[_INHERITED] = json.dumps(_inherited() | {os.fspath(ffr_prefix or ""): arguments})
        os.environ.setdefault("DETECTRON2_ENV_MODULE", "datakiln.archive.detectron2_env")


def register_from_environment() -> None:
    datasets = os.environ.get("DETECTRON2_DATASETS", SCHEME)
    local_prefix = "datasets" if datasets == SCHEME else os.path.expanduser(datasets)
    archives: dict[str, list[str]] = {}
    for item in filter(str.strip, os.environ.get("DATAKILN_ARCHIVES", "").split(",")):
        prefix, file = map(str.strip, item.split("=", 1) if "=" in item else ("", item))
        if prefix in archives:
            raise DataError(f"DATAKILN_ARCHIVES has two archives under `{prefix}`.\nGive each a prefix of its own.")
        archives[prefix] = [os.path.expanduser(file), local_prefix]
    archives |= _inherited()
    if not archives:
        raise DataError("DATAKILN_ARCHIVES is not set.\nSet it to the archives, such as coco=results/coco/coco.ffr.")
    for prefix, (file, local) in archives.items():
        register_ffrecord_handler(file, prefix, local)


def _inherited() -> dict[str, list[str]]:
    return dict(json.loads(os.environ.get(_INHERITED, "{}")))


def _default_manager() -> Any:
    if find_spec("detectron2") is None:
        return g_pathmgr
    from detectron2.utils.file_io import PathManager

    return PathManager
