"""The XML of an XDMF file: its includes and references, and the arrays that its `DataItem`s stand for."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from lxml import etree
from numpy.typing import NDArray

from datakiln.core.errors import DataError
from datakiln.core.hdf5 import open_hdf5
from datakiln.mesh.solvers.run_files import MAX_NESTING, parse_xml, referenced

Element = Any
"""One of lxml's elements."""

SAVE_AS_PVD = "Open the file in ParaView, and save all its time steps as a .pvd."
MOST_OPEN_FILES = 16

_NUMBER_KINDS = {"float": "f", "int": "i", "uint": "u", "char": "i", "uchar": "u"}
_BYTE_ORDERS = {"big": ">", "little": "<"}


class XdmfDocument(ExitStack):
    """An XDMF file and those that it includes. As a context manager, it closes the HDF5 files that it opened."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._roots: dict[Path, Element] = {}
        self._file_of: dict[Element, Path] = {}
        self._selections: dict[tuple[Path, str], list[Element]] = {}
        self._open_files: dict[Path, h5py.File] = {}
        self.root = self._load(file)

    def children(self, element: Element, tag: str) -> list[Element]:
        """Return the children with a tag, after following includes and references."""
        return [found for child in element for found in self._resolved(child, 0) if found.tag == tag]

    def array(self, item: Element) -> NDArray[Any]:
        """Return the values of a `DataItem`, in the shape that it declares."""
        shape = tuple(map(int, item.get("Dimensions", "-1").split()))
        item_type, text = (item.get("ItemType") or item.get("Type", "Uniform")).lower(), (item.text or "").strip()
        if item_type == "hyperslab":
            values = self._hyperslab(*self.children(item, "DataItem"))
        elif item_type == "uniform":
            values = self._stored(item)
        else:
            raise DataError(f"it has a `DataItem` of type {item_type}, which datakiln does not read.\n{SAVE_AS_PVD}")
        if shape != (-1,) and math.prod(shape) != values.size:
            raise DataError(
                f"{text[:80] if item.get('Format') else 'an array'} is of the wrong size: it holds {values.size:,} "
                f"values, and its `Dimensions` are {shape}.\nWrite the run anew."
            )
        return np.asarray(values[...]).reshape(values.shape if shape == (-1,) else shape)

    def _hyperslab(self, selection: Element, whole: Element) -> Any:
        """Return the values that (3, axes) starts, steps and counts choose from an array."""
        bounds, stored = self._stored(selection)[...].astype(np.int64).reshape(3, -1).T.tolist(), self._stored(whole)
        while len(bounds) > stored.ndim and bounds[-1] == [0, 1, 1]:  # PETSc declares an axis that a scalar lacks.
            bounds.pop()
        return stored[tuple(slice(start, start + step * count, step) for start, step, count in bounds)]

    def _stored(self, item: Element) -> Any:
        """Return the array behind a plain `DataItem`; from HDF5, still unread."""
        storage, text = item.get("Format", "XML").lower(), (item.text or "").strip()
        if storage == "hdf":
            name, _, inside = text.rpartition(":")
            file = self._hdf5_file(referenced(self._file_of[item], name))
            if not isinstance(stored := file.get(inside), h5py.Dataset):
                raise DataError(f"{inside} is missing from {file.filename}.\nWrite or copy the run again.")
            return stored
        number_type = (item.get("NumberType") or item.get("DataType", "Float")).lower()
        size = item.get("Precision", "1" if "char" in number_type else "4")
        dtype = np.dtype(_BYTE_ORDERS.get(item.get("Endian", "").lower(), "=") + _NUMBER_KINDS[number_type] + size)
        shape = tuple(map(int, item.get("Dimensions", "-1").split()))
        if storage == "binary":
            path = referenced(self._file_of[item], text)
            return np.memmap(path, dtype, "r", int(item.get("Seek", "0")), shape)
        values = np.array(text.split(), np.float64 if dtype.kind == "f" else np.int64)
        return values.reshape(shape) if values.size == math.prod(shape) else values

    def _hdf5_file(self, path: Path) -> h5py.File:
        if path not in self._open_files:
            if len(self._open_files) >= MOST_OPEN_FILES:  # Some solvers write a file for each frame.
                self.close()
                self._open_files.clear()
            try:
                self._open_files[path] = self.enter_context(open_hdf5(path))
            except OSError:
                raise DataError(f"{path} is damaged, or cannot be opened.\nWrite or copy it again.") from None
        return self._open_files[path]

    def _load(self, file: Path) -> Element:
        if file not in self._roots:
            self._roots[file] = parse_xml(file)
            self._file_of |= dict.fromkeys(self._roots[file].iter(), file)
        return self._roots[file]

    def _resolved(self, element: Element, depth: int) -> Iterator[Element]:
        """Yield the elements that an `xi:include` or a reference stands for, or else the element itself."""
        file = self._file_of[element]
        if element.tag.endswith("include"):
            file = referenced(file, element.attrib["href"]) if element.get("href") else file
            path = re.sub(r"^xpointer\((.*)\)$", r"\1", element.get("xpointer", "/*").strip())
            if place := re.fullmatch(r"element\(([/\d]+)\)", path):
                path = re.sub(r"\d+", r"*[\g<0>]", place[1])
        elif reference := element.get("Reference"):
            path = (element.text or "").strip() if reference == "XML" else reference
        else:
            yield element
            return
        if (file, path) not in self._selections:
            self._selections[file, path] = _select(self._load(file), path)
        if depth > MAX_NESTING or not self._selections[file, path]:
            raise DataError(f"its reference {path} leads nowhere.\nCorrect it, or write the run anew.")
        for target in self._selections[file, path]:
            yield from self._resolved(target, depth + 1)


def _select(root: Any, path: str) -> list[Any]:
    """Return the elements that an XPath finds in a document."""
    try:
        found = root.getroottree().xpath(path)
    except etree.XPathError:
        raise DataError(f"its reference {path} is no XPath.\nCorrect it, or write the run anew.") from None
    return list(filter(etree.iselement, found)) if isinstance(found, list) else []
