"""What a load must know of a file's format. Every load's key covers this module, so it holds nothing else."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from datakiln.core.errors import DataError

if TYPE_CHECKING:
    from datakiln.grid.field import FieldFormat


@dataclass(frozen=True)
class Format:
    """A format of source files, and the code that reads it."""

    name: str
    """Such as "netcdf". A format that needs an extra has that extra's name."""
    title: str
    """What a message calls it, such as "NetCDF"."""
    is_table: bool
    modules: tuple[str, ...]
    """The dotted name of its `FieldFormat`, and then those of the modules which that one imports by name."""
    libraries: tuple[str, ...]
    """The distributions whose code decodes it, for `Stage.libraries`."""
    optional_module: str = ""
    """The library that it needs, if only the extra installs that."""

    def reader(self) -> "FieldFormat":
        """Import the module that reads such files, or raise a `DataError` that names the extra to install."""
        if self.optional_module and not find_spec(self.optional_module):
            raise DataError(
                f"reading {self.title} needs the `{self.name}` extra.\n"
                f"In datakiln's folder, run: pip install '.[{self.name}]'"
            )
        return cast("FieldFormat", import_module(self.modules[0]))
