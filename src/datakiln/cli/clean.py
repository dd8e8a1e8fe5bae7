"""`datakiln clean`: free the store of what is neither published nor needed."""

from datakiln.core.errors import DataError
from datakiln.core.wording import printable, size_text
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.fetch.sources import DatasetSources
from datakiln.pipeline.plans import make_plans
from datakiln.pipeline.run.liveness import SILENT_MINUTES, is_in_use
from datakiln.pipeline.store.datasets import stores_in
from datakiln.pipeline.store.leftovers import Leftover, find_leftovers, freed_bytes, unneeded_copies


def clean_store(config: Config, *, dry_run: bool, force: bool) -> None:
    """Remove the leftovers, and print a line for each. `force` also removes those whose sources are gone."""
    sources = {name: DatasetSources(config.output_dir, own) for name, own in config.datasets.items() if not own.frozen}
    plans = make_plans(config, {name: own for name, own in sources.items() if own.is_fetched})
    fetches = [fetch for own in sources.values() for fetch in own.fetches]
    leftovers = [*find_leftovers(config.output_dir, plans), *unneeded_copies(config.output_dir, fetches)]
    if not dry_run and (in_use := [store.dataset for store in stores_in(config.output_dir) if is_in_use(store)]):
        raise DataError(
            f"A run is working on {', '.join(in_use)}, so nothing was removed.\n"
            f"Wait for it to end. If it was killed on another machine, wait {SILENT_MINUTES} minutes."
        )
    kept = [leftover for leftover in leftovers if _reason_to_keep(leftover, force)]
    for leftover, size in zip(kept, freed_bytes(kept), strict=True):
        print(f"kept {leftover.path} ({size_text(size)}): {_reason_to_keep(leftover, force)}")
    removed = [leftover for leftover in leftovers if not _reason_to_keep(leftover, force)]
    sizes = freed_bytes(removed)
    for leftover, size in zip(removed, sizes, strict=True):
        if not dry_run:
            leftover.remove()
        print(f"{'would remove' if dry_run else 'removed'} {leftover.path} ({size_text(size)})")
    print(f"{'Would free' if dry_run else 'Freed'} {size_text(sum(sizes))}." if leftovers else "Nothing to remove.")


def _reason_to_keep(leftover: Leftover, force: bool) -> str | None:
    if leftover.is_held:
        return "a live reader has it open."
    if leftover.is_download and not force:
        return "its server may no longer have it. `--force` removes it."
    if leftover.missing_source and not force:
        return f"{printable(leftover.missing_source)} is gone, so this may be the only copy. `--force` removes it."
    return None
