"""The server behind a URL, reached through fsspec. A request is tried again after a fault, and no error tells a secret.

A job gets a URL's login, query and `storage_options` through the environment, so that they are written to no file.
"""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote, urlsplit

from datakiln.core.addresses import Url, address_in
from datakiln.core.errors import DataError
from datakiln.core.keys import key_of

PAUSE_SECONDS = (0.2, 1, 3)
"""Before each further attempt at a request."""
CONNECT_SECONDS, SILENT_SECONDS = 10, 60
BLOCK_BYTES = 1 << 23

_VERSION_KEYS = ("ETag", "Last-Modified", "LastModified", "etag", "generation", "last_modified", "mtime", "modify")
_LEFT_UNQUOTED = "%&=,/:;+?@!$'()*~"

T = TypeVar("T")


class ServerError(DataError):
    """A request failed in a way that another attempt may not."""


class Place(NamedTuple):
    """A file or a folder on a server."""

    parts: tuple[str, ...]
    """The names on the way to it. Over HTTP they are as a URL spells them."""
    query: str = ""

    @property
    def name(self) -> str:
        """The last of those names, in lower case."""
        return self.parts[-1].lower() if self.parts else ""

    def child(self, name: str) -> "Place":
        """Return the place of that name in this folder."""
        return Place((*self.parts, name), self.query)


class Status(NamedTuple):
    """What a server says of a file or a folder."""

    is_folder: bool
    size: int | None = None
    version: str = ""
    """Its ETag and its time, as far as the server tells them."""


@dataclass(frozen=True)
class Access:
    """The name of the environment variable that holds one URL's secrets."""

    variable: str

    @classmethod
    def grant(cls, url: Url, options: Mapping[str, Any]) -> Self:
        """Put the secrets into the environment, which this run's jobs inherit."""
        access = cls(f"DATAKILN_SOURCE_{key_of(url=str(url), endpoint=endpoint_in(options))}")
        os.environ[access.variable] = json.dumps([url.with_secrets, options], default=str)
        return access


def endpoint_in(options: Mapping[str, Any]) -> str:
    """Return the host that `storage_options` put in place of the protocol's usual one, if they do."""
    inner = options.get("client_kwargs")
    endpoint = options.get("endpoint_url") or (inner.get("endpoint_url") if isinstance(inner, dict) else "")
    return urlsplit(str(endpoint or "")).netloc.rpartition("@")[2]


class Server:
    """Lists and reads the files on one URL's host. Any thread may call its methods."""

    def __init__(self, access: Access) -> None:
        if access.variable not in os.environ:
            raise DataError(
                "this job did not inherit the run's environment, which holds the source's address.\n"
                "Let the cluster export it, as `sbatch --export=ALL` does."
            )
        text, self._options = json.loads(os.environ[access.variable])
        url = address_in(text)
        assert isinstance(url, Url)
        self.url, self.is_http = url, url.protocol.startswith("http")
        self._root = f"{url.protocol}://{url.login}{url.host}"
        self._files = self._file_system()

    def status(self, place: Place) -> Status | None:
        """Return what lies at a place, or None if nothing does."""
        if (info := self._asked(place, lambda: self._files.info(self._address(place)))) is None:
            return None
        if info.get("mimetype") == "text/html" and not is_page(place):
            # A folder's index lies where it was asked for, and its name has no suffix or ends in a slash.
            asked, answered = urlsplit(self._address(place)).path, urlsplit(info["url"]).path
            if answered != f"{asked}/" and (answered != asked or "." in place.name):
                raise self.login_page(place)
            return Status(is_folder=True)
        return _status_in(info)

    def children(self, place: Place) -> dict[str, Status | None]:
        """Return the names in a folder, each with its status if a listing tells it.

        Over HTTP, they are a page's links.
        """
        folder = self._address(Place(place.parts)).rstrip("/") + "/"
        names = {}
        for info in self._asked(place, lambda: self._files.ls(folder, detail=True)) or ():
            name = info["name"].lstrip("/").removeprefix(folder.lstrip("/")).removeprefix("./").rstrip("/")
            if name not in ("", ".", "..") and not set(name) & set("/?#:" if self.is_http else "/"):
                names[name] = None if self.is_http and info["type"] == "file" else _status_in(info)
        return names

    def content(self, place: Place, start: int | None = None, end: int | None = None) -> bytes | None:
        """Return a small file, or a range of one, or None if it is absent."""
        content: bytes | None = self._asked(place, lambda: self._files.cat_file(self._address(place), start, end))
        return content

    def blocks(self, place: Place, status: Status, offset: int) -> Iterator[tuple[int, bytes]]:
        """Yield a file's bytes, each with its offset: from `offset` on, or from 0 if the server cannot resume."""
        with self._explained(place):
            if self.is_http:
                headers = (
                    self._options.get("headers", {})
                    | {"Accept-Encoding": "identity"}
                    | ({"Range": f"bytes={offset}-"} if offset else {})
                )
                file = self._files.open(self._address(place), block_size=0, size=status.size or 1, headers=headers)
                offset *= file.r.status == 206
            else:
                file = self._files.open(self._address(place), cache_type="none")
                file.seek(offset)
            with file:
                while block := file.read(BLOCK_BYTES):
                    yield offset, block
                    offset += len(block)

    def name_of(self, place: Place) -> str:
        """Return what a message calls a place."""
        return "/".join([f"{self.url.protocol}://{self.url.host}", *place.parts])

    def login_page(self, place: Place) -> DataError:
        """Return the error for a web page in place of a file."""
        return DataError(
            f"{self.name_of(place)} answers with a web page, which probably asks for a login.\n"
            "Use the address of the file itself, and put the login into ~/.netrc."
        )

    def _address(self, place: Place) -> str:
        if not self.is_http:
            return str(self._files._strip_protocol("/".join([self._root, *place.parts])))
        return "/".join(
            [self._root, *(quote(part, _LEFT_UNQUOTED) for part in place.parts)]
        ) + f"?{quote(place.query, _LEFT_UNQUOTED)}" * bool(place.query)

    def _file_system(self) -> Any:
        import fsspec

        try:
            options: dict[str, Any] = {"use_listings_cache": False}
            if self.is_http:
                from aiohttp import ClientTimeout

                # By default aiohttp ends any request after five minutes, and ignores proxies and ~/.netrc.
                timeout = ClientTimeout(total=None, sock_connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS)
                options |= {"encoded": True, "client_kwargs": {"timeout": timeout, "trust_env": True}}
            return fsspec.core.url_to_fs(f"{self._root}/", **options | self._options)[0]
        except ImportError:
            raise DataError(
                f"reading {self.url} needs the extra `remote`, or fsspec's package for `{self.url.protocol}`.\n"
                "In datakiln's folder, run: pip install '.[remote]'"
            ) from None
        except Exception as error:
            raise DataError(
                f"{self.url} cannot be opened ({self._said(error)}).\nCheck the URL and `storage_options`."
            ) from None

    def _asked(self, place: Place, request: Callable[[], T]) -> T | None:
        def attempt() -> T | None:
            try:
                with self._explained(place):
                    return request()
            except FileNotFoundError:
                return None

        return retried(attempt)

    @contextmanager
    def _explained(self, place: Place) -> Iterator[None]:
        """Turn whatever a protocol's package raises into a `DataError`, or a bare `FileNotFoundError`."""
        try:
            yield
        except Exception as error:
            # fsspec calls a file absent whatever went wrong in asking an HTTP server about it.
            cause = error.__cause__ or error if self.is_http and isinstance(error, FileNotFoundError) else error
            code, name = getattr(cause, "status", None), self.name_of(place)
            if code in (404, 410) or isinstance(cause, FileNotFoundError):
                raise FileNotFoundError(name) from None
            if code in (401, 403) or isinstance(cause, PermissionError) or "Credentials" in type(cause).__name__:
                raise DataError(
                    f"{name}: access is refused ({self._said(cause)}).\nPut your credentials into the environment or "
                    "~/.netrc. For a public bucket, set `storage_options: {anon: true}` for S3, or `{token: "
                    "anon}` for Google's."
                ) from None
            raise ServerError(
                f"{name}: the request failed ({self._said(cause)}).\nCheck the URL and the network, and run again. "
                "To keep the published files without the server, set `frozen: true`."
            ) from None

    def _said(self, error: BaseException) -> str:
        """Return an error's status or its kind, and the system's reason. A library's own text may quote a secret."""
        if isinstance(code := getattr(error, "status", None), int):
            return f"HTTP {code}"
        number = getattr(error, "errno", None)
        return type(error).__name__ + (f": {os.strerror(number)}" if isinstance(number, int) and number > 0 else "")


def retried(request: Callable[[], T]) -> T:
    """Return the result of a request, which is made again after each pause for as long as it raises `ServerError`."""
    for pause in PAUSE_SECONDS:
        try:
            return request()
        except ServerError:
            time.sleep(pause)
    return request()


def is_page(place: Place) -> bool:
    """Return whether a file is named as a web page is."""
    return place.name.endswith((".html", ".htm"))


def _status_in(info: Mapping[str, Any]) -> Status:
    # A listing and a request for one file may give its time to another precision.
    versions = (
        value.replace(microsecond=0).isoformat() if hasattr(value, "isoformat") else str(value)
        for value in map(info.get, _VERSION_KEYS)
        if value
    )
    return Status(info["type"] == "directory", info.get("size"), " ".join(versions))
