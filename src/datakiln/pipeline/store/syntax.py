"""What a module's source says, read without running it: a digest of its syntax tree, and what it imports."""

import ast
from functools import cache
from typing import Any, NamedTuple

import xxhash

_IMPORTING_FUNCTIONS = ("import_module", "__import__")


class ModuleSyntax(NamedTuple):
    """A module's digest, which is blind to comments, docstrings and layout, and the names that it imports."""

    digest: str
    imports: list[str]
    """Dotted names. Leading dots make one relative; a final `*` stands for every module whose name begins so."""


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
        case ast.Call(ast.Name(function) | ast.Attribute(attr=function)) if function in _IMPORTING_FUNCTIONS:
            return _imported_by_call(node)
    return []


def _imported_by_call(call: ast.Call) -> list[str]:
    """Return what a call of `import_module` imports. For a name put together at run time, all that it could be."""
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    match arguments[0]:
        case ast.Constant(str(name)):
            pass
        case ast.JoinedStr([ast.Constant(str(start)), *_]) | ast.BinOp(ast.Constant(str(start))):
            name = f"{start}*"
        case _:
            return ["datakiln.*"]
    match arguments[1:]:
        case [ast.Constant(str(package))] if name.startswith("."):
            levels_up = len(name) - len(name.lstrip(".")) - 1
            return [f"{package.rsplit('.', levels_up)[0]}.{name.lstrip('.')}"]
    return [name]
