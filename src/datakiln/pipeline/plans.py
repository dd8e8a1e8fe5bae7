"""The plans of all of a config's datasets, and the checks that concern several of them."""

import os
from collections.abc import Collection, Mapping

from datakiln.core.errors import DataError
from datakiln.core.manifest import MANIFEST
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.fetch.sources import DatasetSources
from datakiln.pipeline.frozen import check_frozen, restore_frozen
from datakiln.pipeline.plan import Plan, naming


def make_plans(config: Config, sources: Mapping[str, DatasetSources] | None = None) -> dict[str, Plan]:
    """Plan each dataset that is not frozen, and check the others. Raises one `DataError` for all their problems.

    With `sources`, only the datasets that it names are planned.
    """
    plans: dict[str, Plan] = {}
    problems = []
    for name, settings in config.datasets.items():
        try:
            if settings.frozen:
                restore_frozen(config, name)
                check_frozen(config, name)
            elif sources is None or name in sources:
                Plan(config, name, plans, sources[name] if sources else None)
        except DataError as error:
            problems.append(str(error))
    for plan in plans.values():
        try:
            check_sources_are_safe(plan, plans.values())
        except DataError as error:
            problems.append(str(error))
    if problems:
        raise DataError("\n".join(problems))
    return plans


def check_sources_are_safe(plan: Plan, plans: Collection[Plan]) -> None:
    """Raise if publishing the dataset would replace a file that is a source of any of `plans`."""
    ours = {MANIFEST, *published} if (published := plan.store.published_names()) else set()
    paths = [plan.store.results / name for name in (MANIFEST, *plan.published_names) if name not in ours]
    replaced = {path.parent.resolve() / path.name for path in paths if os.path.lexists(path)}
    names = {path.name for path in replaced}
    for reader in plans if replaced else ():
        with naming(reader.name):
            sources = {source for stage in reader.stages for source in stage.sources}
            files = [source.path / state.name for source in sources for state in source.states()]
        for file in files:
            if (file.name in names and file.parent.resolve() / file.name in replaced) or (
                file.is_symlink() and file.resolve() in replaced
            ):
                owner = "its own source" if reader is plan else f"the source of `{reader.name}`"
                raise DataError(
                    f"{plan.name}: its results would replace {file}, which belongs to {owner}.\n"
                    "Choose another `output_dir`, or another name for the dataset."
                )
