"""The engine `datakiln` of `xarray.open_dataset`. xarray imports every engine, so this module imports no more."""

from collections.abc import Iterable
from typing import Any

from xarray import Dataset
from xarray.backends import BackendEntrypoint


class ResultBackend(BackendEntrypoint):
    """Opens one split of a result folder."""

    description = "Open a split of a datakiln grid dataset"

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        split: str = "train",
        physical: bool = True,
    ) -> Dataset:
        from datakiln.grid.read.by_name import open_dataset

        return open_dataset(filename_or_obj, split, physical=physical).drop_vars(drop_variables or (), errors="ignore")
