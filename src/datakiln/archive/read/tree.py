"""A packed folder's tree: from a name to a member's record number, or to the tree of a folder."""

import errno
import io
import os
import pickle
from collections.abc import Iterator
from typing import Any

from datakiln.archive.format import MAX_DEPTH, TREE_MAGIC
from datakiln.core.errors import DataError

Tree = dict[str, "Tree | int"]

# The opcodes that nested dicts of names and numbers need in any protocol, by the bytes that each takes.
_FIXED_STEPS = {
    opcode[0]: step
    for step, opcodes in {
        1: (
            *(pickle.MARK, pickle.EMPTY_DICT, pickle.DICT, pickle.EMPTY_TUPLE, pickle.REDUCE),
            *(pickle.STACK_GLOBAL, pickle.MEMOIZE, pickle.SETITEM, pickle.SETITEMS),
        ),
        2: (pickle.PROTO, pickle.BININT1, pickle.BINPUT, pickle.BINGET),
        3: (pickle.BININT2,),
        5: (pickle.BININT, pickle.LONG_BINGET),
        9: (pickle.FRAME,),
    }.items()
    for opcode in opcodes
}
_TEXT_OPCODES = pickle.UNICODE + pickle.INT + pickle.GET + pickle.PUT + pickle.GLOBAL


def load_tree(record: bytes, members: int, archive: object) -> Tree:
    """The tree in an archive's last record. It names each of `members` records once, and by a safe name."""
    if not record.startswith(TREE_MAGIC):
        raise DataError(f"{archive} holds records, but no folder.\nRead it with `FileReader`.")
    try:
        _check_opcodes(record, len(TREE_MAGIC))
        stream = io.BytesIO(record)
        stream.seek(len(TREE_MAGIC))
        tree: Tree = _TreeUnpickler(stream).load()
        unnamed = bytearray(b"\1") * members
        _check_folder(tree, unnamed, set(), 0)
        if any(unnamed):
            raise ValueError(f"it names {members - sum(unnamed):,} of {members:,} records; are several archives given?")
    except (pickle.UnpicklingError, ValueError, TypeError, IndexError, EOFError, OverflowError) as error:
        raise DataError(f"{archive}: its list of members is refused: {error}.\nPack the folder anew.") from None
    return tree


class _TreeUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("collections", "OrderedDict"):
            raise ValueError(f"it holds a {module}.{name}, where only names and numbers belong")
        return dict  # As ordered, and half the size.


def _check_opcodes(data: bytes, at: int) -> None:
    """Even without a class, a pickle of a few bytes can take gigabytes for its memo, or overflow the stack."""
    short_name = pickle.SHORT_BINUNICODE[0]
    while True:
        if step := _FIXED_STEPS.get(opcode := data[at]):
            at += step
        elif opcode == short_name:
            at += 2 + data[at + 1]
        elif opcode == pickle.STOP[0]:
            return
        else:
            at = _after_rare_opcode(data, at)


def _after_rare_opcode(data: bytes, at: int) -> int:
    opcode, number = data[at : at + 1], int.from_bytes(data[at + 1 : at + 5], "little")
    if opcode == pickle.BINUNICODE:
        return at + 5 + number
    if opcode == pickle.LONG_BINPUT and number < len(data):
        return at + 5
    if opcode == pickle.TUPLE and data[at - 1 : at] == pickle.MARK and data[at + 1 : at + 2] == pickle.REDUCE:
        return at + 1
    if opcode in _TEXT_OPCODES:
        end = data.index(b"\n", at)
        if opcode != pickle.PUT or int(data[at + 1 : end]) < len(data):
            return (data.index(b"\n", end + 1) if opcode == pickle.GLOBAL else end) + 1
    raise ValueError("it holds something besides names and numbers")


def _check_folder(folder: Any, unnamed: bytearray, seen: set[int], depth: int) -> None:
    if type(folder) is not dict:
        raise ValueError("it holds something besides names and numbers")
    if id(folder) in seen or depth > MAX_DEPTH:
        raise ValueError(f"a folder occurs twice, or lies more than {MAX_DEPTH} deep")
    seen.add(id(folder))
    members = len(unnamed)
    for name, entry in folder.items():
        if type(name) is not str or name in ("", ".", "..") or "/" in name or "\0" in name:
            raise ValueError(f"{name!r:.80} cannot be the name of a member")
        if not name.isascii():
            os.fsencode(name)
        if type(entry) is not int:
            _check_folder(entry, unnamed, seen, depth + 1)
        elif 0 <= entry < members and unnamed[entry]:
            unnamed[entry] = 0
        else:
            raise ValueError(f"{name!r:.80} names a record that is absent, or is another member's")


def find(tree: Tree, path: str) -> Tree | int | None:
    """What lies at `path`, in which `.` and spare slashes do not count. A leading slash and `..` never match."""
    entry: Tree | int | None = None if path[:1] == "/" else tree
    for part in path.split("/"):
        if part not in ("", "."):
            entry = entry.get(part) if isinstance(entry, dict) else None
    return entry


def find_member(tree: Tree, path: str) -> int:
    entry = find(tree, path)
    if isinstance(entry, int):
        return entry
    if entry is None:
        raise absent(path)
    raise IsADirectoryError(errno.EISDIR, "A folder of the archive, not a file", path)


def find_folder(tree: Tree, path: str) -> Tree:
    entry = find(tree, path)
    if isinstance(entry, dict):
        return entry
    if entry is None:
        raise absent(path)
    raise NotADirectoryError(errno.ENOTDIR, "A file of the archive, not a folder", path)


def absent(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "Not in the archive", path)


def walk(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Tree | int]]:
    """Everything in `tree` with its path, in stored order. A folder precedes what it holds."""
    for name, entry in tree.items():
        yield prefix + name, entry
        if isinstance(entry, dict):
            yield from walk(entry, f"{prefix}{name}/")
