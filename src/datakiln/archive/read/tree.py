"""Loads and searches a packed folder's tree, which the format stores as a pickle in the last record."""

import errno
import io
import os
import pickle
from collections.abc import Iterator
from typing import Any

from datakiln.archive.format import MAX_DEPTH, TREE_MAGIC
from datakiln.core.errors import DataError

Tree = dict[str, "Tree | int"]
"""A folder: from each name in it to a file's record number, or to the tree of a folder."""

# The pickle opcodes of fixed length that nested dicts of names and numbers need, each with its length in bytes.
_OPCODE_LENGTHS = {
    opcode[0]: length
    for length, opcodes in {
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
# The opcodes of protocol 0, whose argument ends with its line.
_TEXT_OPCODES = pickle.UNICODE + pickle.INT + pickle.GET + pickle.PUT + pickle.GLOBAL


def load_tree(record: bytes, members: int, archive: object) -> Tree:
    """Return the tree in an archive's last record, once it is seen to give each of `members` records one safe name."""
    if not record.startswith(TREE_MAGIC):
        raise DataError(f"{archive} holds records, but no folder.\nRead it with `FileReader`.")
    try:
        _check_opcodes(record, len(TREE_MAGIC))
        stream = io.BytesIO(record)
        stream.seek(len(TREE_MAGIC))
        tree: Tree = _TreeUnpickler(stream).load()
        unnamed = bytearray(b"\1") * members  # One flag for each record.
        _check_folder(tree, unnamed, set(), 0)
        if any(unnamed):
            raise ValueError(f"it names {members - sum(unnamed):,} of {members:,} records; are several archives given?")
    except (pickle.UnpicklingError, ValueError, TypeError, IndexError, EOFError, OverflowError) as error:
        raise DataError(f"{archive}: its list of members is refused: {error}.\nPack the folder anew.") from None
    return tree


class _TreeUnpickler(pickle.Unpickler):
    """An unpickler that allows one class, `OrderedDict`, and builds a plain dict in its place."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("collections", "OrderedDict"):
            raise ValueError(f"it holds a {module}.{name}, where only names and numbers belong")
        return dict  # It keeps the order too, in half the memory.


def _check_opcodes(data: bytes, at: int) -> None:
    """Refuse the pickle that begins at the byte `at` if it does more than build nested dicts.

    Restricting its classes is not enough: a few bytes can claim gigabytes for the memo, or overflow the stack.
    `pickletools.genops` could do the stepping, but takes seven times as long.
    """
    short_name = pickle.SHORT_BINUNICODE[0]
    while True:
        if length := _OPCODE_LENGTHS.get(opcode := data[at]):
            at += length
        elif opcode == short_name:
            at += 2 + data[at + 1]
        elif opcode == pickle.STOP[0]:
            return
        else:
            at = _after_rare_opcode(data, at)


def _after_rare_opcode(data: bytes, at: int) -> int:
    """Return where the opcode at the byte `at` ends, or refuse it. A memo's number may not exceed the data's size."""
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
    """Check a folder and those below it, clear the flag of each record that they name, and add their ids to `seen`."""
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
            os.fsencode(name)  # Raises if no file could have the name.
        if type(entry) is not int:
            _check_folder(entry, unnamed, seen, depth + 1)
        elif 0 <= entry < members and unnamed[entry]:
            unnamed[entry] = 0
        else:
            raise ValueError(f"{name!r:.80} names a record that is absent, or is another member's")


def find(tree: Tree, path: str) -> Tree | int | None:
    """Return what lies at `path`, if anything. `.` and spare slashes are ignored; `..` and `/a` never match."""
    entry: Tree | int | None = None if path[:1] == "/" else tree
    for part in path.split("/"):
        if part not in ("", "."):
            entry = entry.get(part) if isinstance(entry, dict) else None
    return entry


def find_member(tree: Tree, path: str) -> int:
    """Return the record number of the file at `path`."""
    entry = find(tree, path)
    if isinstance(entry, int):
        return entry
    if entry is None:
        raise not_in_archive(path)
    raise IsADirectoryError(errno.EISDIR, "A folder of the archive, not a file", path)


def find_folder(tree: Tree, path: str) -> Tree:
    """Return the tree of the folder at `path`."""
    entry = find(tree, path)
    if isinstance(entry, dict):
        return entry
    if entry is None:
        raise not_in_archive(path)
    raise NotADirectoryError(errno.ENOTDIR, "A file of the archive, not a folder", path)


def not_in_archive(path: str) -> FileNotFoundError:
    """Return the error for a path that the archive lacks."""
    return FileNotFoundError(errno.ENOENT, "Not in the archive", path)


def read_only(path: str) -> OSError:
    """Return the error for an attempt to write, move or remove `path`."""
    return OSError(errno.EROFS, "An archive is read-only", path)


def walk(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Tree | int]]:
    """Yield everything in `tree` with its path, in stored order. A folder precedes what it holds."""
    for name, entry in tree.items():
        yield prefix + name, entry
        if isinstance(entry, dict):
            yield from walk(entry, f"{prefix}{name}/")
