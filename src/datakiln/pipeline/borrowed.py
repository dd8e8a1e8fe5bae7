"""Datasets that are planned from a file which another dataset publishes, such as its normalizer.

Planning reads that file, so a run that replaces it cannot also follow it. That must not pass in silence.
"""

from collections.abc import Iterable, Iterator

from datakiln.pipeline.plan import Plan


def about_to_change(plan: Plan, plans: Iterable[Plan]) -> Iterator[str]:
    """Phrases for the borrowed files that a run of `plans` will publish anew."""
    borrowed = {path.resolve() for path in plan.borrowed}
    for owner in plans if borrowed else ():
        if not (published := owner.shelf.published()):
            continue
        for name, link in published.links.items():
            path = owner.shelf.results / name
            if path.resolve() in borrowed and owner.links.get(name) != link:
                yield f"{path} will be rebuilt"


def left_stale(plans: Iterable[Plan]) -> Iterator[str]:
    """After a run of `plans`: a message for each that would now be planned otherwise."""
    for plan in plans:
        if plan.borrowed and Plan(plan.config, plan.name).receipt_key != plan.receipt_key:
            files = " or ".join(map(str, plan.borrowed))
            yield f"{plan.name}: it is stale, as {files} changed during this run.\nRun `snakemake` again."
