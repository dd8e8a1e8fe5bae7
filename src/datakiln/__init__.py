"""Raw scientific data in, training-ready files out. The readers are in `datakiln.mesh`, `.grid` and `.archive`."""

from datakiln.core.locations import SNAKEFILE

__all__ = ["SNAKEFILE"]
