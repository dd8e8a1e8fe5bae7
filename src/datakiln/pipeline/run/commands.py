"""The command line of each job. Rules add what only Snakemake knows: threads, log and attempt."""

import json
import sys

from datakiln.core.locations import SCRIPTS
from datakiln.core.stage import Stage
from datakiln.pipeline.plan import Plan


def stage_command(plan: Plan, stage: Stage) -> list[str]:
    """It carries the dataset's settings, so a job never reads a config file that may have been edited since."""
    config = {
        "output_dir": str(plan.config.output_dir),
        "report": plan.config.report,
        "datasets": {plan.name: plan.settings.model_dump(mode="json", exclude_unset=True)},
    }
    needs = [f"--need={plan.entry(need).folder.name}" for need in stage.needs]
    entry = plan.entry(stage).folder.name
    return [sys.executable, str(plan.script(stage)), f"--entry={entry}", *needs, f"--config={_compact(config)}"]


def select_command(plan: Plan) -> list[str]:
    entries = [f"--entry={plan.entry(stage).folder.name}" for stage in plan.stages]
    settings, links = _compact(plan.resolved_settings), _compact(plan.links)
    warnings = [f"--warning={text}" for text in plan.warnings]
    return [*_shelf_command("select_version", plan), *entries, *warnings, f"--links={links}", f"--settings={settings}"]


def publish_command(plan: Plan) -> list[str]:
    return _shelf_command("publish_version", plan)


def _shelf_command(script: str, plan: Plan) -> list[str]:
    place = [f"--output-dir={plan.config.output_dir}", f"--dataset={plan.name}", f"--key={plan.receipt_key}"]
    return [sys.executable, str(SCRIPTS / f"{script}.py"), *place]


def _compact(content: object) -> str:
    return json.dumps(content, separators=(",", ":"))
