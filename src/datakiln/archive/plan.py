"""The stages of an archive."""

from datakiln.archive.format import STORED_ARCHIVE, SUFFIX
from datakiln.archive.settings import ArchiveSettings
from datakiln.archive.sources.walk import Folder
from datakiln.core.errors import DataError
from datakiln.core.sources import missing_source
from datakiln.core.stage import Cost, Dataset, Stage, Workload

SETTINGS = ArchiveSettings


def plan(dataset: Dataset[ArchiveSettings]) -> list[Stage]:
    settings = dataset.settings
    if not settings.source.exists():
        raise missing_source(f"the source {settings.source} does not exist.")
    if not settings.source.is_dir():
        raise DataError(f"{settings.source} is not a folder.\nSet `source` to the folder whose files are to be packed.")
    if any(folder.exists() and folder.samefile(settings.source) for folder in dataset.own_folders):
        raise DataError(f"{settings.source} is where runs write.\nMove the files to pack into a folder of their own.")
    # The patterns act through the list of files, which is in the key. Patterns that select the same files are alike.
    folder = Folder(settings.source, ".", settings.include, settings.exclude, dataset.own_folders)
    publishes = {dataset.name + SUFFIX: STORED_ARCHIVE}
    return [Stage("pack", sources=(folder,), publishes=publishes, cost=_pack_cost, product="archive")]


def _pack_cost(work: Workload) -> Cost:
    return Cost.of(memory=600 * work.files, traffic=work.size + 500_000 * work.files)
