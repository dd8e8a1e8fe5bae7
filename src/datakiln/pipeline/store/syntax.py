"""What a module's source says, read without running it: a digest of its syntax tree, and what it imports."""

import ast
from functools import cache
from typing import Any, NamedTuple

import xxhash


class ModuleSyntax(NamedTuple):
    """A module's digest, which is blind to comments, docstrings and layout, and the names that it imports."""

    digest: str
    imports: list[str]
    """Dotted names. Leading dots make one relative."""


@cache
def read_syntax(source: bytes) -> ModuleSyntax:
    """Parse a module. Imports count wherever they stand, except under `if TYPE_CHECKING`."""
    words: list[str] = []
    imports: list[str] = []
    _spell(ast.parse(source), words, imports)
    return ModuleSyntax(xxhash.xxh3_128_hexdigest(" ".join(words).encode()), imports)


def _spell(node: Any, words: list[str], imports: list[str]) -> None:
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
    imports += _imported_by(node)
    words.append(f"({type(node).__name__}")
    for field in node._fields:
        if value := getattr(node, field, None):
            words.append(f"{field}=")
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    _spell(child, words, imports)
                else:
                    words.append(ascii(child))
    words.append(")")


def _imported_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            package = "." * node.level + (f"{node.module}." if node.module else "")
            return [package + alias.name for alias in node.names]
        case ast.Call(ast.Name("import_module") | ast.Attribute(attr="import_module"), [ast.Constant(str(name))]):
            return [name]
    return []
