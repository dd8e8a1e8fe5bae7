"""The datasets of a run that can be planned only once their sources are downloaded, unpacked, or made by a user's rule.

For each, the checkpoint `datakiln_fetch` runs first. A dataset that borrows a file from one of them waits too.
"""

import os
import sys
from functools import cached_property
from pathlib import Path

from datakiln.core.errors import DataError
from datakiln.core.wording import counted, printable
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.fetch.sources import DatasetSources
from datakiln.pipeline.plan import naming
from datakiln.pipeline.snakemake import SnakemakeRun
from datakiln.pipeline.store.datasets import DatasetStore


class Waiting:
    """Knows which checkpoints each dataset waits for."""

    def __init__(self, config: Config, snakemake: SnakemakeRun) -> None:
        self._config, self._snakemake = config, snakemake
        names = (
            [] if snakemake.is_spawned else [name for name, settings in config.datasets.items() if not settings.frozen]
        )
        self.sources = {name: DatasetSources(config.output_dir, config.datasets[name]) for name in names}
        self._pending = {name: self._work_before_planning(name) for name in names}
        self._lenders = {name: self._with_lenders(name) for name in names}
        self._announced: set[str] = set()
        self.unfetched = self._with_borrowers({name for name in names if self._pending[name]})
        """Those with something to download or unpack."""
        self.unplannable = self.unfetched | self._with_borrowers(
            {name for name in names if self.sources[name].lacks_files}
        )
        """Those and the ones that lack a file, which a rule that has not been read yet may make."""

    @cached_property
    def made_by_rules(self) -> dict[str, list[str]]:
        """By dataset, the sources that are outputs of the user's rules. To be asked for once all rules are read."""

        def has_rule(path: str) -> bool:
            return not Path(path).is_relative_to(self._config.output_dir) and self._snakemake.count_rules_for(path) > 0

        return {name: list(sources.made_by_rules(has_rule)) for name, sources in self.sources.items()}

    def checkpoints_before(self, dataset: str) -> list[str]:
        """Return the datasets whose checkpoints must have run before this one is planned."""
        return [name for name in self._lenders[dataset] if self._pending[name] or self.made_by_rules[name]]

    def announce(self, dataset: str) -> str:
        """Force the dataset's checkpoint if it has work, and return what that is. Later calls return nothing."""
        if dataset in self._announced:
            return ""
        self._announced.add(dataset)
        work = self._pending[dataset]
        if absent := [path for path in self.made_by_rules[dataset] if not os.path.exists(path)]:
            work = work or f"wait for your rules to make {counted(len(absent), 'file')}"
        if work:
            self._snakemake.force(DatasetStore(self._config.output_dir, dataset).fetched_file)
        if work and self._snakemake.is_scheduling and not self._snakemake.runs_jobs:
            print(printable(f"{dataset}: a run will first {work}."), file=sys.stderr)
        return work

    def _work_before_planning(self, name: str) -> str:
        try:
            with naming(name):
                return self.sources[name].pending
        except DataError:  # The job tries again, and its failure stops no other dataset.
            return "look for its sources"

    def _with_borrowers(self, names: set[str]) -> set[str]:
        return {name for name, lenders in self._lenders.items() if names.intersection(lenders)}

    def _with_lenders(self, dataset: str) -> list[str]:
        """Return a dataset and all that it borrows a file from, directly or not."""
        found, results = [dataset], self._config.output_dir.absolute()
        for name in found:
            paths = (value.absolute() for _, value in self._config.datasets[name] if isinstance(value, Path))
            folders = {folder for path in paths for folder in (path, *path.parents) if folder.parent == results}
            found += sorted({folder.name for folder in folders}.intersection(self.sources).difference(found))
        return found
