from datakiln.pipeline.store.keys import KEY_PATTERN
from datakiln.pipeline.kinds import KINDS
from datakiln.pipeline.snakemake import Kiln

kiln = Kiln(config, workflow.overwrite_configfiles, force=lambda file: workflow.dag.forcefiles.add(file))

ENVIRONMENT = "../../envs/datakiln.yaml"

# For the rule <name>, the command starts workflow/scripts/<name>.py with the Python that runs Snakemake.
RUN_STAGE = "{params.command:q} --threads {threads} --attempt {resources.attempt} --log={log:q}"


wildcard_constraints:
    dataset="[^/]+",
    key=KEY_PATTERN,
