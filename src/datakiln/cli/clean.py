"""`datakiln clean`."""

from datakiln.core.errors import DataError
from datakiln.core.wording import size_text
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.snakemake import make_plans
from datakiln.pipeline.store.entries import shelves_in
from datakiln.pipeline.store.leftovers import find_leftovers


def clean_store(config: Config, *, dry_run: bool, force: bool) -> None:
    leftovers = find_leftovers(config.output_dir, make_plans(config))
    if not dry_run and (locked := [shelf.dataset for shelf in shelves_in(config.output_dir) if shelf.is_locked()]):
        raise DataError(
            f"A run is working on {', '.join(locked)}, so nothing was removed.\n"
            "Wait for it to end. If it was killed, run `snakemake --unlock` first."
        )
    freed = 0
    for leftover in leftovers:
        size = leftover.size
        if leftover.missing_source and not force:
            print(
                f"kept {leftover.path} ({size_text(size)}): {leftover.missing_source} is gone, "
                "so this may be the only copy. `--force` removes it."
            )
            continue
        if not dry_run:
            leftover.remove()
        print(f"{'would remove' if dry_run else 'removed'} {leftover.path} ({size_text(size)})")
        freed += size
    print(f"{'Would free' if dry_run else 'Freed'} {size_text(freed)}." if leftovers else "Nothing to remove.")
