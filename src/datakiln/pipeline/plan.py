"""One dataset's stages under the current config, sources and code, and the key of each."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from datakiln.core.description import REPORT, ReportOptions
from datakiln.core.disk import checksum
from datakiln.core.errors import DataError, collected_warnings, prefixed
from datakiln.core.keys import ValueKeys, key_of
from datakiln.core.locations import LOGS, SCRIPTS, SNAKEMAKE_STATE
from datakiln.core.progress import logger
from datakiln.core.settings import DatasetSettings
from datakiln.core.source_checksums import Share
from datakiln.core.sources import Source
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.core.wording import os_error_text
from datakiln.pipeline.config.changes import comparable
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.fetch.sources import DatasetSources
from datakiln.pipeline.kinds import planner
from datakiln.pipeline.store.code import CodeKeys
from datakiln.pipeline.store.datasets import DatasetStore
from datakiln.pipeline.store.entries import Entry
from datakiln.pipeline.store.known_sources import KnownSources, Stamp


@dataclass(frozen=True)
class Loan:
    """A file that a stage borrows from outside its dataset."""

    path: Path
    """Where the job reads it. A file that is absent, or that its publisher will not make, is absent there."""
    key: str | None
    """The file's checksum, or the key of the stage that makes it; None if it is absent."""
    maker: "tuple[Plan, Stage] | None" = None
    """The other dataset's stage that makes it."""


class Plan:
    """One dataset's stages, with the key and the store entry of each.

    Sources are listed and code is read when a key is first asked for, and only once. The plans of one config may share
    the mapping `others`, in which each finds the datasets that it borrows from.
    """

    def __init__(
        self, config: Config, name: str, others: "dict[str, Plan] | None" = None, sources: DatasetSources | None = None
    ) -> None:
        self.config, self.name, self.settings = config, name, config.datasets[name]
        self.format_version = planner(self.settings.kind).FORMAT_VERSION
        self.store = DatasetStore(config.output_dir, name)
        self._sources = sources or DatasetSources(config.output_dir, self.settings)
        self._others = {} if others is None else others
        self.code_keys: CodeKeys = next(iter(others.values())).code_keys if others else CodeKeys(config.output_dir)
        self._keys: dict[Stage, str] = {}
        self._option_keys = ValueKeys()
        self._entries: dict[Stage, Entry] = {}
        self._loans: dict[Path, Loan] = {}
        planned, self.warnings = self._ask_kind()
        stages = tuple(stage for stage in planned if stage.name != "report")
        details = next((stage.options for stage in planned if stage.name == "report"), None)
        options = ReportOptions(tuple(self.warnings), details)
        report = Stage("report", options, needs=stages, publishes={REPORT: REPORT}, cost=_report_cost)
        self.stages = (*stages, report) if config.report else stages
        self.by_label = {stage.label: stage for stage in self.stages}
        if len(self.by_label) < len(self.stages):
            twice = next(stage.label for stage in self.stages if self.by_label[stage.label] is not stage)
            raise DataError(f"{name}: two of its jobs would both be called `{twice}`.\nRename a source or a split.")
        self._others[name] = self

    @property
    def published_names(self) -> list[str]:
        """The names of the files that the result folder will hold, besides the manifest."""
        return [name for stage in self.stages for name in stage.publishes]

    @cached_property
    def resolved_settings(self) -> dict[str, Any]:
        """The settings with their defaults, as the manifest lists them."""
        return self.settings.model_dump(mode="json", exclude={"frozen"})

    @cached_property
    def links(self) -> dict[str, str]:
        """From each published name to `<entry>/<file>`."""
        stages = self.stages
        return {name: f"{self.entry(stage).name}/{file}" for stage in stages for name, file in stage.publishes.items()}

    @cached_property
    def stamps(self) -> dict[Source, Stamp]:
        """The stamp of each source, as it was when this plan first looked."""
        with naming(self.name):
            return {source: Stamp.of(source.name, source.states()) for source in self._readers}

    @cached_property
    def source_keys(self) -> dict[Source, str]:
        """What stands for each source in the keys of stages. It changes only with the source's names and bytes."""
        stamps = self.stamps
        with naming(self.name):
            return KnownSources(self.store.sources_folder).keys_of(stamps)

    @cached_property
    def known_sources(self) -> KnownSources:
        """The store's notes on sources, with those that finding the keys has added."""
        return KnownSources(self.store.sources_folder)

    @cached_property
    def source_groups(self) -> dict[str, list[tuple[str, Stamp]]]:
        """The sources' keys and stamps, by the manifest's names. A part's that are named `<group>/...` go together."""
        groups: dict[str, dict[Stamp, str]] = {}
        for source, (stage, *_) in self._readers.items():
            group = stage.part.group if stage.part and source.name.startswith(f"{stage.part.group}/") else source.name
            groups.setdefault(group, {})[self.stamps[source]] = self.source_keys[source]
        return {name: [(key, stamp) for stamp, key in members.items()] for name, members in groups.items()}

    @cached_property
    def _readers(self) -> dict[Source, list[Stage]]:
        """The stages that read each source."""
        readers: dict[Source, list[Stage]] = {}
        for stage in self.stages:
            for source in stage.sources:
                readers.setdefault(source, []).append(stage)
        return readers

    @cached_property
    def receipt_key(self) -> str:
        """Stands for all that is published: the settings, the stages' keys, and the files' names."""
        keys, links = [self.key(stage) for stage in self.stages], sorted(self.links.items())
        settings = comparable(self.resolved_settings)
        return key_of(settings=settings, stages=keys, links=links, warnings=self.warnings, version=self.format_version)

    def key(self, stage: Stage) -> str:
        """Return the key of the stage's entry: its recipe, and the keys of all that it needs or borrows."""
        if stage not in self._keys:
            needs, loans = [self.key(need) for need in stage.needs], [loan.key for loan in self.loans(stage)]
            self._keys[stage] = key_of(recipe=self.recipe_key(stage), needs=needs, loans=loans)
        return self._keys[stage]

    def recipe_key(self, stage: Stage) -> str:
        """Return a key for all that decides a stage's result, other than the files of other stages."""
        return key_of(
            dataset=self.name,
            label=stage.label,
            options=self._option_keys.of(stage.options),
            sources=[self.source_keys[source] for source in stage.sources],
            code=self.code_key(stage),
        )

    def code_key(self, stage: Stage) -> str:
        """Return the key of the stage's script, of the modules that it imports, and of its libraries' versions."""
        return self.code_keys.of_file(self.script(stage), stage.libraries, stage.modules)

    def entry(self, stage: Stage) -> Entry:
        """Return the stage's place in the store, whether or not it is built."""
        if stage not in self._entries:
            self._entries[stage] = self.store.entry(f"{self.settings.kind}_{stage.label}-{self.key(stage)}")
        return self._entries[stage]

    def script(self, stage: Stage) -> Path:
        """Return the file in workflow/scripts that computes the stage."""
        return SCRIPTS / f"{self.settings.kind}_{stage.name}.py"

    def share_to_checksum(self, stage: Stage, source: Source) -> Share | None:
        """Return the stage's share of the source's checksum, unless the store has it. Its readers divide the work."""
        readers = self._readers[source]
        share = Share() if stage.checksums_sources else Share(readers.index(stage), len(readers))
        return share if self.known_sources.lacks(self.source_keys[source], share) else None

    def loans(self, stage: Stage) -> list[Loan]:
        """Return the stage's borrowed files, in its order."""
        for path in stage.borrowed:
            if path not in self._loans:
                with naming(self.name):
                    self._loans[path] = self._loan(path)
        return [self._loans[path] for path in stage.borrowed]

    def cost(self, stage: Stage, threads: int) -> Cost:
        """Estimate the stage's memory and time. The estimate improves once the stages that it needs are built."""
        sources = [self.stamps[source] for source in _sources_behind(stage)]
        entries = {need.label: self.entry(need) for need in stage.needs}
        inputs = {label: entry.folder for label, entry in entries.items() if entry.record_file.exists()}
        files, size = sum(source.files for source in sources), sum(source.size for source in sources)
        return stage.cost(Workload(files, size, threads, inputs))

    def _ask_kind(self) -> tuple[Sequence[Stage], list[str]]:
        """Return the kind's stages and its warnings. Before an error the warnings are shown, as they may explain it."""
        with naming(self.name), collected_warnings() as raised:
            try:
                return planner(self.settings.kind).plan(self._dataset()), sorted(raised)
            except DataError:
                for warning in sorted(raised):
                    logger.warning("%s: warning: %s", self.name, warning)
                raise

    def _dataset(self) -> Dataset[Any]:
        return Dataset(
            name=self.name,
            settings=self._sources.local_settings(),
            cache=self.store.planning_folder,
            code_key=self.code_keys.of_module,
            publisher_of=self._settings_of_publisher,
            published=self.store.published_names(),
            own_folders=(self.config.output_dir, self.store.results, LOGS, SNAKEMAKE_STATE),
        )

    def _publisher(self, path: Path) -> str | None:
        """Return the dataset whose result folder holds this path, unless a user put a file of their own there."""
        resolved = path.resolve()
        for name in self.config.datasets:
            store = DatasetStore(self.config.output_dir, name)
            if resolved.parent == store.results.resolve():
                return name if not resolved.exists() or resolved.name in store.published_names() else None
        return None

    def _settings_of_publisher(self, path: Path) -> DatasetSettings | None:
        return self.config.datasets[name] if (name := self._publisher(path)) else None

    def _loan(self, path: Path) -> Loan:
        """Find the file that a borrowed path stands for: another dataset's stored one, or else the path itself."""
        name = self._publisher(path)
        if name is None or name == self.name or self.config.datasets[name].frozen:
            return Loan(path, checksum(path) if path.exists() else None)
        lender = self._others.get(name) or Plan(self.config, name, self._others)
        for stage in lender.stages:
            if file := stage.publishes.get(path.resolve().name):
                return Loan(lender.entry(stage).folder / file, lender.key(stage), (lender, stage))
        return Loan(lender.store.folder / "not published" / path.name, None)


@contextmanager
def naming(dataset: str) -> Iterator[None]:
    """Begin the message of any error about the data with the dataset's name."""
    try:
        with prefixed(dataset):
            yield
    except OSError as error:
        raise DataError(f"{dataset}: {os_error_text(error)}") from error


def _report_cost(work: Workload) -> Cost:
    """A report samples the data, but holds the name of every file."""
    return Cost.of(memory=400 * work.files)


def _sources_behind(stage: Stage) -> set[Source]:
    """Return the sources of a stage and of all stages before it."""
    seen, waiting = {stage}, [stage]
    while waiting:
        new = set(waiting.pop().needs) - seen
        seen |= new
        waiting += new
    return {source for earlier in seen for source in earlier.sources}
