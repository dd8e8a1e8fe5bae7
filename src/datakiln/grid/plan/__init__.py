"""From a dataset's settings and its sources' fields to its stages. Every check that needs no values is made here."""

from datakiln.grid.format import FORMAT_VERSION
from datakiln.grid.plan.catalog import FILES
from datakiln.grid.plan.dataset import plan
from datakiln.grid.settings import GridSettings as SETTINGS

__all__ = ["FILES", "FORMAT_VERSION", "SETTINGS", "plan"]
