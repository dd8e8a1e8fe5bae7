"""Where a source lies, as the config gives it: at a path, at a URL, or inside a zip or a tar."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from datakiln.core.keys import key_of

_URL = re.compile(r"(?P<protocol>[a-z][a-z0-9+]+)://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_MEMBERS = re.compile(r"(?:zip|tar)://(?P<members>.*?)::(?P<archive>.+)", re.IGNORECASE | re.DOTALL)
# A password that was not escaped may hold a slash. A port is told from it by its digits.
_LOGIN = re.compile(r"^(?:[^/:@]*:(?!\d+/)[^@]*@)?(?:[^/]*@)?")
_SIGNATURE = re.compile(
    r"(x-(amz|goog)-.*|s[eiprtv]|sig|sk.*|spr|srt|expires|policy|.*(token|signature|keyid))=.*", re.IGNORECASE
)
_HIDDEN = re.compile(r"hidden-[0-9a-f]{16}")


@dataclass(frozen=True)
class Url:
    """An address that fsspec opens. Its text, which is all that is ever shown or stored, has no login and no query."""

    protocol: str
    host: str
    """Or the bucket."""
    path: str
    query_key: str
    """Stands for the query, less its signature, since a query may choose the data. It is empty if there is none."""
    login: str = field(repr=False, compare=False)
    """Such as `name:password@`."""
    query: str = field(repr=False, compare=False)

    @classmethod
    def of(cls, protocol: str, rest: str) -> Self:
        """Take apart what follows `<protocol>://`. Only HTTP has queries; elsewhere `?` is a wildcard."""
        rest, _, query = rest.partition("?") if protocol.startswith("http") else (rest, "", "")
        place = _LOGIN.sub("", rest)
        host, _, path = place.partition("/")
        choosing = [term for term in query.split("&") if term and not _SIGNATURE.fullmatch(term)]
        key = query if _HIDDEN.fullmatch(query) else f"hidden-{key_of(query=choosing)}" if choosing else ""
        return cls(protocol, host, path.rstrip("/"), key, rest.removesuffix(place), query)

    def __str__(self) -> str:
        return f"{self.protocol}://{self.host}/{self.path}" + f"?{self.query_key}" * bool(self.query_key)

    @property
    def with_secrets(self) -> str:
        """The address as it was given."""
        return f"{self.protocol}://{self.login}{self.host}/{self.path}" + f"?{self.query}" * bool(self.query)


@dataclass(frozen=True)
class ChosenMembers:
    """Some members of the zips or tars at an address, as in `zip://data/*.nc::cds.zip`."""

    members: str
    archives: Path | Url

    def __str__(self) -> str:
        return f"zip://{self.members}::{self.archives}"


Address = Path | Url | ChosenMembers


def address_in(text: str) -> Address:
    """Return the address that a text spells. In a path, `~` stands for the home folder."""
    if chosen := _MEMBERS.fullmatch(text):
        archives = address_in(chosen["archive"])
        if isinstance(archives, ChosenMembers) or ".." in Path(chosen["members"]).parts:
            raise ValueError("`zip://<members>::<file>` takes paths inside one zip or tar. Unpack the outer one first")
        return ChosenMembers(chosen["members"].strip("/"), archives)
    if not (url := _URL.fullmatch(text.strip())):
        return Path(text).expanduser()
    protocol = url["protocol"].lower()
    return Path(url["rest"]) if protocol == "file" else Url.of(protocol, url["rest"])


def without_secrets(text: str) -> str:
    """Return a text in which each URL has lost its login and its query."""
    return re.sub(
        r"([a-z][a-z0-9+]+)://(?!\S*?::)([^\s'\"]+)",
        lambda url: str(Url.of(url[1].lower(), url[2])),
        text,
        flags=re.IGNORECASE,
    )
