"""Plans an archive, which is made by one stage: `pack`."""

from datakiln.archive.format import STORED_ARCHIVE, SUFFIX
from datakiln.archive.settings import ArchiveSettings
from datakiln.archive.sources.find import sources_to_pack
from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.sources.walk import FolderSource
from datakiln.core.file_habits import FileHabits
from datakiln.core.stage import Cost, Dataset, Stage, Workload

SETTINGS = ArchiveSettings
FORMAT_VERSION = 1
FILES = FileHabits(stays_packed=".*")

# Opening a file on a busy shared file system takes about as long as moving this many bytes.
_BYTES_PER_OPENING = 500_000
# Planning does not open zips and tars, so their members are counted as if each took this many compressed bytes.
_ASSUMED_MEMBER_BYTES = 50_000
# Decompressing bzip2 twice is about this many times slower than the copying that `Cost` reckons with.
_DECOMPRESSION_SLOWDOWN = 3


def plan(dataset: Dataset[ArchiveSettings]) -> list[Stage]:
    """Return the stage that packs the dataset's folders, zips and tars."""
    settings = dataset.settings
    patterns = Patterns(settings.include or (), settings.exclude, settings.unpack)
    published_name = dataset.name + SUFFIX
    # A link in a source could lead straight to the published archive.
    archives = [folder / published_name for folder in dataset.own_folders if folder.name == dataset.name]
    # What `include` names may lie inside a member that is unpacked, which a folder must then list.
    in_folders = Patterns(exclude=settings.exclude) if settings.unpack else patterns
    sources = sources_to_pack(settings.source, in_folders, [*dataset.own_folders, *archives])
    only_folders = not settings.unpack and all(isinstance(source, FolderSource) for source in sources)
    is_one_folder = only_folders and len(sources) == 1
    # On a folder the patterns act through the list of its files, which is in the key. They are left out of the
    # options there, so that other patterns that select the same files rebuild nothing.
    pack = Stage(
        "pack",
        Patterns() if only_folders else patterns,
        sources=sources,
        publishes={published_name: STORED_ARCHIVE},
        checksums_sources=is_one_folder,
        cost=_folder_cost if is_one_folder else _merging_cost,
        product="archive",
    )
    return [pack]


def _folder_cost(work: Workload) -> Cost:
    """Estimate the cost of packing one folder, which keeps about 600 bytes for each file."""
    return Cost.of(memory=600 * work.files, traffic=work.size + _BYTES_PER_OPENING * work.files)


def _merging_cost(work: Workload) -> Cost:
    """Estimate the cost of packing zips, tars or several folders, which keeps about 1,200 bytes for each member."""
    members = work.files + work.size / _ASSUMED_MEMBER_BYTES
    return Cost.of(memory=1200 * members, traffic=_DECOMPRESSION_SLOWDOWN * work.size + _BYTES_PER_OPENING * work.files)
