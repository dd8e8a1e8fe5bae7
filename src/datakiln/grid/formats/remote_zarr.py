"""A Zarr store on a server, as a store that the library `zarr` can open."""

import asyncio
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zarr
from fsspec.asyn import AsyncFileSystem

from datakiln.core.server import Access, Place, Server

REQUESTS_AT_ONCE = 64
KEPT_BYTES = 16 << 20
"""So much of what is read first is kept. That is metadata and coordinates, which are asked for many times."""


@contextmanager
def open_store(stand_in: Path) -> Iterator[Any]:
    """Yield the store that a file in the mirror stands for."""
    content = json.loads(stand_in.read_bytes())
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool, zarr.config.set({"async.concurrency": REQUESTS_AT_ONCE}):
        files = _StoreFiles(Server(Access(content["access"])), tuple(content["parts"]), pool, asynchronous=True)
        yield zarr.storage.FsspecStore(files, read_only=True, path="store")


class _StoreFiles(AsyncFileSystem):  # type: ignore[misc]
    """Hands zarr's requests to a `Server`, which tries them again and keeps secrets out of errors."""

    cachable = False

    def __init__(self, server: Server, root: tuple[str, ...], pool: ThreadPoolExecutor, **options: Any) -> None:
        super().__init__(**options)
        self._server, self._root, self._pool = server, root, pool
        self._kept: dict[tuple[str, int | None, int | None], bytes | None] = {}
        self._kept_bytes = 0

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        if (path, start, end) in self._kept:
            content = self._kept[path, start, end]
        else:
            content = await asyncio.wrap_future(self._pool.submit(self._server.content, self._place(path), start, end))
            if self._kept_bytes + len(content or b"") <= KEPT_BYTES:
                self._kept[path, start, end] = content
                self._kept_bytes += len(content or b"")
        if content is None:
            raise FileNotFoundError(path)
        if content[:512].lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise self._server.login_page(self._place(path))
        return content

    async def _ls(self, path: str, detail: bool = False, **_: Any) -> list[str]:
        names = await asyncio.wrap_future(self._pool.submit(self._server.children, self._place(path)))
        return [f"{path.rstrip('/')}/{name}" for name in names]

    def _place(self, path: str) -> Place:
        return Place((*self._root, *filter(None, path.split("/")[1:])), self._server.url.query)
