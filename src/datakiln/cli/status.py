"""`datakiln status`: say in a line for each dataset what a run would do, and why."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from datakiln.core.description import REPORT
from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST, Fingerprint, Manifest, read_manifest
from datakiln.core.stage import Stage
from datakiln.core.wording import counted, printable, size_text
from datakiln.pipeline.config.changes import changed_settings
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.fetch.sources import DatasetSources
from datakiln.pipeline.frozen import check_frozen
from datakiln.pipeline.plan import Plan, naming
from datakiln.pipeline.plans import check_sources_are_safe
from datakiln.pipeline.run.phrases import joined, product_phrases
from datakiln.pipeline.store.audit import Audit, audit
from datakiln.pipeline.store.datasets import Receipt
from datakiln.pipeline.store.entries import StageRecord
from datakiln.pipeline.store.leftovers import find_leftovers, freed_bytes

MOST_REASONS = 6
# Where more sources than this changed in one way, they are counted and not named.
MOST_SOURCES_NAMED = 3


def show_status(config: Config) -> bool:
    """Print a line for each dataset, and return whether all are up to date."""
    plans: dict[str, Plan] = {}
    all_current = all_planned = True
    for name, settings in config.datasets.items():
        try:
            if settings.frozen:
                print(printable(f"{name}: {_frozen_state(config, name)}"))
                continue
            with naming(name):
                work = DatasetSources(config.output_dir, settings).pending
            if work:
                print(printable(f"{name}: a run will first {work}"))
                all_current = all_planned = False
                continue
            plan = plans.get(name) or Plan(config, name, plans)
            check_sources_are_safe(plan, plans.values())
            found = audit(plan)
            print(printable(f"{name}: {'up to date' if found.up_to_date else _explain(plan, found)}"))
            all_current &= found.up_to_date
        except DataError as error:
            print(error)
            all_current = all_planned = False
    leftovers = find_leftovers(config.output_dir, plans) if all_planned else []
    if size := sum(
        freed_bytes(leftover for leftover in leftovers if not (leftover.missing_source or leftover.is_held))
    ):
        print(f"`datakiln clean` would free {size_text(size)}.")
    return all_current


def _frozen_state(config: Config, name: str) -> str:
    """Return "frozen", and what the source holds beyond the result, as people freeze a dataset to delete that."""
    check_frozen(config, name)
    with suppress(DataError):  # The source is gone, as it may be.
        if changes := list(_source_changes(Plan(config, name), read_manifest(config.output_dir / name))):
            return f"frozen, but {_first_few(changes)}. Remove `frozen` to rebuild it"
    return "frozen"


def _explain(plan: Plan, found: Audit) -> str:
    """Return why a dataset is stale, and after a colon what a run will do."""
    published = plan.store.published()
    if published is None:
        state = "not in the store" if (plan.store.results / MANIFEST).exists() else "not built yet"
        return f"{state}: {_work_text(found.to_run, [], 'built')}"
    records = _published_records(plan)
    reasons = list(dict.fromkeys(_reasons(plan, found, published, records)))
    if not reasons and published.key != plan.receipt_key:
        reasons = list(dict.fromkeys(_borrowed_changes(plan)))
    linkable = {stage for stage in found.to_run if _has_same_recipe(plan, stage, records)}
    linkable -= {stage for stage in linkable if plan.entry(stage).name in published.entries}
    certain = [stage for stage in found.to_run if stage not in linkable]
    possible = [stage for stage in found.to_run if stage in linkable]
    return f"{_first_few(reasons) or 'the store is incomplete'}: {_work_text(certain, possible, 'rebuilt')}"


def _has_same_recipe(plan: Plan, stage: Stage, records: dict[str, StageRecord]) -> bool:
    """Tell whether a stage differs from the published one at most in what other stages hand it."""
    return stage.label in records and records[stage.label].recipe_key == plan.recipe_key(stage)


def _work_text(certain: Sequence[Stage], possible: Sequence[Stage], verb: str) -> str:
    """Say which stages will be built, and which `possible` ones only if the files that they read differ."""
    if not certain and not possible:
        return "stored files will be published, with no rebuild"
    if not possible:
        return f"{joined(product_phrases(certain))} will be {verb}"
    if not certain:
        return f"{joined(product_phrases(possible))} will be {verb} where the input differs"
    return f"{_work_text(certain, [], verb)}, and {joined(product_phrases(possible))} where the input differs"


def _first_few(reasons: Sequence[str]) -> str:
    if len(reasons) > MOST_REASONS:
        reasons = [*reasons[: MOST_REASONS - 1], f"{len(reasons) - MOST_REASONS + 1:,} more changes"]
    return ", ".join(reasons)


def _reasons(plan: Plan, found: Audit, published: Receipt, records: dict[str, StageRecord]) -> Iterator[str]:
    """Yield a phrase for each way in which the settings, sources, code or files differ from what was published."""
    yield from changed_settings(published.manifest, plan.settings)
    if plan.config.report != (REPORT in published.links):
        yield "report false -> true" if plan.config.report else "report true -> false"
    yield from _source_changes(plan, published.manifest)
    recoded = [
        stage for stage in plan.stages if stage.label in records and records[stage.label].code != plan.code_key(stage)
    ]
    if recoded:
        owner = "datakiln or of a library" if any(stage.libraries for stage in recoded) else "datakiln"
        yield f"the code of {owner} changed"
    for name in [MANIFEST] if MANIFEST in found.disturbed else found.disturbed:
        yield f"{name} {'was written to' if (plan.store.results / name).exists() else 'is missing'}"


def _published_records(plan: Plan) -> dict[str, StageRecord]:
    """Return the records of the version that was last published, by label."""
    entries = map(plan.store.entry, published.entries) if (published := plan.store.published()) else ()
    return {entry.label: record for entry in entries if (record := entry.record())}


def _borrowed_changes(plan: Plan) -> Iterator[str]:
    """Yield a phrase for each borrowed file, whose changes the manifest cannot show."""
    for stage in plan.stages:
        if stage.borrowed:
            yield f"{stage.borrowed[0]} {'may change' if plan.loans(stage)[0].maker else 'changed'}"


def _source_changes(plan: Plan, manifest: Manifest) -> Iterator[str]:
    """Yield a phrase for each source that is new, changed or left out since the manifest was written."""
    old = manifest.sources
    new = {name: plan.known_sources.fingerprint(sources) for name, sources in plan.source_groups.items()}
    differs = _judge_of_sources(plan, old, new)
    changes = {
        ("is new", "are new"): sorted(new.keys() - old.keys()),
        ("changed", "changed"): sorted(name for name in new.keys() & old.keys() if differs(name)),
        ("is left out", "are left out"): sorted(old.keys() - new.keys()),
    }
    for (singular, plural), names in changes.items():
        if len(names) > MOST_SOURCES_NAMED:
            yield f"{counted(len(names), 'source')} {plural}"
            continue
        for name in names:
            subject = "the source" if name in ("", ".") else f"source {name}"
            yield f"{subject} {singular}{_file_counts(old.get(name), new.get(name))}"


def _judge_of_sources(plan: Plan, old: dict[str, Fingerprint], new: dict[str, Fingerprint]) -> Callable[[str], bool]:
    """Return a function that tells whether the source of a name in both manifests has changed."""
    keys = {key for record in _published_records(plan).values() for key in record.source_keys}
    manifest = plan.store.results / MANIFEST
    # Without the store's notes, as for a frozen result that was copied, only the files' times can tell.
    goes_by_time = not any(map(plan.known_sources.is_noted, keys)) and manifest.exists()

    def differs(name: str) -> bool:
        if (old[name].files, old[name].size) != (new[name].files, new[name].size):
            return True
        if goes_by_time:
            return any(stamp.newest_ns > manifest.stat().st_mtime_ns for _, stamp in plan.source_groups[name])
        return old[name] != new[name] and any(key not in keys for key, _ in plan.source_groups[name])

    return differs


def _file_counts(old: Fingerprint | None, new: Fingerprint | None) -> str:
    return f" ({old.files:,} -> {counted(new.files, 'file')})" if old and new and old.files != new.files else ""
