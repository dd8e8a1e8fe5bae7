"""One dataset's stages under the current config, sources and code, and the key of each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from datakiln.core.description import REPORT, ReportOptions
from datakiln.core.disk import checksum
from datakiln.core.errors import DataError, collected_warnings, prefixed
from datakiln.core.locations import PACKAGE, SCRIPTS
from datakiln.core.manifest import FORMAT_VERSION, Fingerprint, NoManifestError, read_manifest
from datakiln.core.settings import DatasetSettings
from datakiln.core.sources import Source
from datakiln.core.stage import Cost, Dataset, Stage, Workload
from datakiln.core.wording import os_error_text
from datakiln.pipeline.config.validation import Config
from datakiln.pipeline.kinds import planner
from datakiln.pipeline.store.code import code_digest
from datakiln.pipeline.store.entries import LOGS, SNAKEMAKE_STATE, Entry, Shelf
from datakiln.pipeline.store.keys import fingerprint_of, key_of

CHANGED_AFTER_PLANNING = "the config or the source changed after this job was planned.\nRun `snakemake` again."


class Plan:
    """Making one is cheap. Sources are fingerprinted and code is read when a key is first asked for, and only once.

    `keys` holds keys that are known already, by label, which spares a job the sources of the stages before it.
    """

    def __init__(self, config: Config, name: str, keys: Mapping[str, str] | None = None) -> None:
        self.config, self.name = config, name
        self.settings = config.datasets[name]
        self.shelf = Shelf(config.output_dir, name)
        self._keys = dict(keys or {})
        self._fingerprints: dict[Source, Fingerprint] = {}
        with naming(name):
            own_folders = (config.output_dir, LOGS, SNAKEMAKE_STATE)
            cache, published = self.shelf.folder / "planning", self._published_names()
            dataset = Dataset(name, self.settings, cache, _module_key, self._publisher_of, published, own_folders)
            with collected_warnings() as raised:
                planned = planner(self.settings.kind).plan(dataset)
        self.warnings = sorted(raised)
        stages = tuple(stage for stage in planned if stage.name != "report")
        details = next((stage.options for stage in planned if stage.name == "report"), None)
        options = ReportOptions(tuple(self.warnings), details)
        report = Stage("report", options, needs=stages, publishes={REPORT: REPORT}, cost=_report_cost)
        self.stages = (*stages, report) if config.report else stages
        self.borrowed = [path for stage in stages for path in stage.borrowed]

    @property
    def published_names(self) -> list[str]:
        return [name for stage in self.stages for name in stage.publishes]

    @cached_property
    def resolved_settings(self) -> dict[str, Any]:
        return self.settings.model_dump(mode="json", exclude={"frozen"})

    @cached_property
    def links(self) -> dict[str, str]:
        """From each published name to `<entry>/<file>`."""
        return {
            name: f"{self.entry(stage).folder.name}/{file}"
            for stage in self.stages
            for name, file in stage.publishes.items()
        }

    @cached_property
    def receipt_key(self) -> str:
        keys = [self.key(stage) for stage in self.stages]
        return key_of(version=FORMAT_VERSION, settings=self.resolved_settings, stages=keys, links=self.links)

    def key(self, stage: Stage) -> str:
        if stage.label not in self._keys:
            self._keys[stage.label] = key_of(
                dataset=self.name,
                label=stage.label,
                options=stage.options,
                sources=[(source.name, self.fingerprint(source)) for source in stage.sources],
                needs={need.label: self.key(need) for need in stage.needs},
                borrowed=[checksum(path) for path in stage.borrowed],
                code=self.code(stage),
                format_version=stage.format_version,
            )
        return self._keys[stage.label]

    def entry(self, stage: Stage) -> Entry:
        return self.entry_named(stage.label, self.key(stage))

    def entry_named(self, label: str, key: str) -> Entry:
        return self.shelf.entry(f"{self.settings.kind}_{label}-{key}")

    def stage(self, label: str, key: str) -> Stage:
        """The stage that a job was planned for, provided that it still has that key."""
        for stage in self.stages:
            if stage.label == label and self.key(stage) == key:
                return stage
        raise DataError(f"{self.name}: {CHANGED_AFTER_PLANNING}")

    def script(self, stage: Stage) -> Path:
        return SCRIPTS / f"{self.settings.kind}_{stage.name}.py"

    def code(self, stage: Stage) -> str:
        """Stands for the stage's own code and for the libraries whose version shows in its result."""
        return key_of(ours=code_digest(self.script(stage)), libraries=list(map(_version, stage.libraries)))

    def fingerprint(self, source: Source) -> Fingerprint:
        if source not in self._fingerprints:
            with naming(self.name):
                self._fingerprints[source] = fingerprint_of(source.states())
        return self._fingerprints[source]

    def cost(self, stage: Stage, threads: int) -> Cost:
        sources = [self.fingerprint(source) for source in _sources_behind(stage)]
        entries = {need.label: self.entry(need) for need in stage.needs}
        inputs = {label: entry.folder for label, entry in entries.items() if entry.record_file.exists()}
        files, size = sum(source.files for source in sources), sum(source.size for source in sources)
        return stage.cost(Workload(files, size, threads, inputs))

    def _publisher_of(self, path: Path) -> DatasetSettings | None:
        for name, settings in self.config.datasets.items():
            if name != self.name and path.resolve().parent == (self.config.output_dir / name).resolve():
                return settings
        return None

    def _published_names(self) -> frozenset[str]:
        try:
            return frozenset(read_manifest(self.shelf.results).files)
        except NoManifestError:
            receipt = self.shelf.published()
            return frozenset(receipt.links if receipt else ())


@contextmanager
def naming(dataset: str) -> Iterator[None]:
    """Begin the message of any error about the data with the dataset's name."""
    try:
        with prefixed(dataset):
            yield
    except OSError as error:
        raise DataError(f"{dataset}: {os_error_text(error)}") from error


def _module_key(module: str, libraries: Sequence[str]) -> str:
    file = PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py")
    return key_of(ours=code_digest(file), libraries=list(map(_version, libraries)))


def _report_cost(work: Workload) -> Cost:
    """A report samples the data, but holds the name of every file."""
    return Cost.of(memory=400 * work.files)


def _sources_behind(stage: Stage) -> set[Source]:
    return set(stage.sources).union(*map(_sources_behind, stage.needs))


@cache
def _version(distribution: str) -> str:
    from importlib.metadata import version  # Slow to import, and few stages need it.

    return version(distribution)
