"""`datakiln status`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from datakiln.core.description import REPORT
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, Fingerprint, Manifest, read_manifest
from datakiln.core.stage import Stage
from datakiln.core.wording import counted, size_text
from datakiln.pipeline.borrowed import about_to_change
from datakiln.pipeline.config.changes import changed_settings
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.plan import Plan
from datakiln.pipeline.store.audit import Audit, audit
from datakiln.pipeline.store.entries import Receipt
from datakiln.pipeline.store.frozen import check_frozen
from datakiln.pipeline.store.leftovers import find_leftovers

MOST_REASONS = 6


def show_status(config: Config) -> bool:
    """Print a line for each dataset, and return whether all are up to date."""
    plans, lines, current, plannable = {}, {}, True, True
    for name, settings in config.datasets.items():
        try:
            if settings.frozen:
                lines[name] = f"{name}: {_frozen_state(config, name)}"
                continue
            plan = Plan(config, name)
            found = audit(plan)
            lines[name] = f"{name}: {'up to date' if found.up_to_date else _explain(plan, found)}"
            plans[name] = plan
            current &= found.up_to_date
        except DataError as error:
            lines[name] = str(error)
            current = plannable = False
    for name, plan in plans.items():
        for change in about_to_change(plan, plans.values()):
            lines[name] += f", but {change}, and a second run must follow it"
    print(*lines.values(), sep="\n")
    leftovers = find_leftovers(config.output_dir, plans) if plannable else []
    if size := sum(leftover.size for leftover in leftovers if not leftover.missing_source):
        print(f"`datakiln clean` would free {size_text(size)}.")
    return current


def _frozen_state(config: Config, name: str) -> str:
    """People freeze a dataset to delete its source, so say if that holds something that the result lacks."""
    check_frozen(config, name)
    with suppress(DataError):  # The source is gone, as it may be.
        if changes := list(_source_changes(Plan(config, name), read_manifest(config.output_dir / name))):
            return f"frozen, but {_first_few(changes)}. Remove `frozen` to rebuild it"
    return "frozen"


def _explain(plan: Plan, found: Audit) -> str:
    published = plan.shelf.published()
    if not found.to_run:
        work = "stored files will be published, with no rebuild"
    else:
        work = f"{_listed(list(_products(found.to_run)))} will be {'rebuilt' if published else 'built'}"
    if published is None:
        return f"{'not in the store' if (plan.shelf.results / MANIFEST).exists() else 'not built yet'}: {work}"
    reasons = list(dict.fromkeys(_reasons(plan, found, published)))
    if not reasons and published.key != plan.receipt_key:
        reasons = [f"{path} changed" for path in plan.borrowed]
    return f"{_first_few(reasons) or 'the store is incomplete'}: {work}"


def _first_few(reasons: Sequence[str]) -> str:
    if len(reasons) > MOST_REASONS:
        reasons = [*reasons[: MOST_REASONS - 1], f"{len(reasons) - MOST_REASONS + 1:,} more changes"]
    return ", ".join(reasons)


def _reasons(plan: Plan, found: Audit, published: Receipt) -> Iterator[str]:
    yield from changed_settings(published.manifest, plan.settings)
    if plan.config.report != (REPORT in published.links):
        yield "report false -> true" if plan.config.report else "report true -> false"
    yield from _source_changes(plan, published.manifest)
    records = {entry.label: entry.record() for entry in map(plan.shelf.entry, published.entries)}
    for stage in plan.stages:
        if (record := records.get(stage.label)) and record.code != plan.code(stage):
            yield f"the code of {' or '.join(['datakiln', *stage.libraries])} changed"
    for name in [MANIFEST] if MANIFEST in found.disturbed else found.disturbed:
        yield f"{name} {'was written to or copied' if (plan.shelf.results / name).exists() else 'is missing'}"


def _source_changes(plan: Plan, manifest: Manifest) -> Iterator[str]:
    sources = {source.name: plan.fingerprint(source) for stage in plan.stages for source in stage.sources}
    for name in sorted(sources.keys() | manifest.sources.keys()):
        yield from _source_change(name, manifest.sources.get(name), sources.get(name))


def _source_change(name: str, old: Fingerprint | None, new: Fingerprint | None) -> Iterator[str]:
    subject = "the source" if name in ("", ".") else f"source {name}"
    if old is None or new is None:
        yield f"{subject} {'is new' if old is None else 'is left out'}"
    elif old.files != new.files:
        yield f"{subject} changed ({old.files:,} -> {counted(new.files, 'file')})"
    elif old != new:
        yield f"{subject} changed"


def _products(stages: Sequence[Stage]) -> Iterator[str]:
    """Phrases such as "the fit", "the valid cube" and "3 indexes"."""
    counts = Counter(stage.name for stage in stages)
    for stage in {stage.name: stage for stage in stages}.values():
        noun = stage.product or stage.name
        if counts[stage.name] > 1:
            yield counted(counts[stage.name], noun, f"{noun}es" if noun.endswith("x") else None)
        else:
            yield f"the {stage.split} {noun}" if stage.split else f"the {noun}"


def _listed(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
