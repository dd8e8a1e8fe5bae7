"""A user's working folder, and the ways to run datakiln in it."""

import contextlib
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import yaml

from datakiln.core.errors import DataError
from datakiln.pipeline.config.files import gather_config
from datakiln.pipeline.config.validation import validate_config
from datakiln.pipeline.fetch.sources import DatasetSources
from datakiln.pipeline.plans import make_plans
from datakiln.pipeline.run.commands import fetch_command, publish_command, select_command, stage_command
from datakiln.pipeline.store.audit import apply_audit, audit
from datakiln.pipeline.store.datasets import DatasetStore

REPOSITORY = Path(__file__).resolve().parents[1]
EXAMPLE = REPOSITORY / "resources" / "example"


def snippets(page, language):
    """The code blocks of that language in a page of docs/."""
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text("utf-8"), re.DOTALL)


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.snakefile = REPOSITORY / "Snakefile"
        self.env = None
        (folder / "config").mkdir(parents=True, exist_ok=True)

    @property
    def results(self):
        return self.folder / "results"

    @property
    def config_file(self):
        return self.folder / "config" / "config.yaml"

    def configure(self, *, report=False, **datasets):
        """Write the config. Paths in it are absolute, or relative to `folder`."""
        plain = json.loads(json.dumps({"report": report, "datasets": datasets}, default=str))
        self.config_file.write_text(yaml.safe_dump(plain, sort_keys=False, allow_unicode=True), encoding="utf-8")

    def plans(self):
        """To be called, and used, with `folder` as the working directory."""
        return make_plans(validate_config(gather_config([])))

    def build(self, threads=2):
        """Run the rules' own commands in this process, without Snakemake. Returns the stages that were computed."""
        computed, done = [], set()

        def bring_up_to_date(plan):
            if plan in done:
                return
            done.add(plan)
            found = audit(plan)
            apply_audit(plan, found)
            for stage in found.to_run:
                for lender, _ in (loan.maker for loan in plan.loans(stage) if loan.maker):
                    bring_up_to_date(lender)
                run_script([*stage_command(plan, stage), "--threads", str(threads)])
                computed.extend([] if plan.entry(stage).record().linked else [f"{plan.name}/{stage.label}"])
            run_script(select_command(plan))
            run_script(publish_command(plan))

        with contextlib.chdir(self.folder):
            config = validate_config(gather_config([]))
            for name, settings in config.datasets.items():
                if not settings.frozen and (sources := DatasetSources(config.output_dir, settings)).pending:
                    run_script(fetch_command(DatasetStore(config.output_dir, name), sources.fetches))
            for plan in self.plans().values():
                bring_up_to_date(plan)
        return computed

    def snakemake_command(self, *arguments):
        cores = [] if "--profile" in arguments else ["--cores", "16"]
        return [sys.executable, "-m", "snakemake", *map(str, arguments), "--snakefile", str(self.snakefile), *cores]

    def snakemake(self, *arguments, check=True):
        """Run the real workflow. Both output streams are in the result's `stdout`."""
        return self.run(self.snakemake_command(*arguments), check=check)

    def datakiln(self, *arguments, check=True):
        return self.run([Path(sys.executable).with_name("datakiln"), *arguments], check=check).stdout

    def run(self, command, check=True):
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert (done.returncode == 0) == check, done.stdout
        return done

    def manifest(self, name):
        return json.loads((self.results / name / "manifest.json").read_text())

    def warnings(self, name):
        return self.manifest(name)["warnings"]


def run_script(command):
    """Raises what made the script fail: a `DataError` with the message that a user sees, or the fault itself."""
    with mock.patch.object(sys, "argv", [*command[1:], "--log", "logs/build.log"]), mock.patch.dict(os.environ):
        try:
            runpy.run_path(command[1], run_name="__main__")
        except SystemExit as failure:
            if not isinstance(failure.__context__, DataError | OSError | None):
                raise failure.__context__ from None
            raise DataError(failure.code) from failure.__context__
