"""A digest of the code that a stage runs, blind to comments, docstrings, layout and the place of the install."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from datakiln.core.locations import PACKAGE


@dataclass(frozen=True)
class _Module:
    digest: bytes
    imports: frozenset[Path]


@cache
def code_digest(file: Path) -> str:
    """Covers `file` and the datakiln modules that it imports, directly or not, at the top or inside a function."""
    seen, waiting = {file}, [file]
    while waiting:
        new = _read_module(waiting.pop()).imports - seen
        seen |= new
        waiting += new
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(_read_module(each).digest for each in seen)))


@cache
def _read_module(file: Path) -> _Module:
    words: list[str] = []
    names: list[str] = []
    _spell(ast.parse(file.read_bytes(), file), words, names)
    digest = xxhash.xxh3_128(" ".join(words).encode())
    for template in sorted(file.parent.glob(f"{file.stem}.*.j2")):
        digest.update(template.read_bytes())
    return _Module(digest.digest(), frozenset(path for name in names for path in _files_of(name)))


def _spell(node: Any, words: list[str], imported: list[str]) -> None:
    """Append the tree to `words`, less its empty fields, which are what differs between Python versions."""
    match node:
        case ast.Constant():
            words.append(ascii(node.value))
            return
        case ast.Name():
            words.append(node.id)
            return
        case ast.Expr(ast.Constant(str())) | ast.If(ast.Name("TYPE_CHECKING"), orelse=[]):
            return
        case ast.Import():
            imported += [alias.name for alias in node.names]
        case ast.ImportFrom():
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
    words.append(f"({type(node).__name__}")
    for field in node._fields:
        if value := getattr(node, field, None):
            words.append(f"{field}=")
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    _spell(child, words, imported)
                else:
                    words.append(ascii(child))
    words.append(")")


def _files_of(name: str) -> Iterator[Path]:
    """The files that importing the dotted `name` runs, if it is ours. Its last part need not be a module."""
    top, *parts = name.split(".")
    if top == PACKAGE.name:
        for depth in range(1, len(parts) + 1):
            yield from _file_at(tuple(parts[:depth]))


@cache
def _file_at(parts: tuple[str, ...]) -> tuple[Path, ...]:
    stem = PACKAGE.joinpath(*parts)
    return tuple(file for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file())
