from datakiln.pipeline.store.keys import KEY_PATTERN
from datakiln.pipeline.kinds import KINDS
from datakiln.pipeline.snakemake import Kiln

kiln = Kiln(config, workflow.overwrite_configfiles, force=lambda file: workflow.dag.forcefiles.add(file))

record_of = kiln.record_pattern

ENVIRONMENT = "../../envs/datakiln.yaml"

# For the rule <name>, the command starts workflow/scripts/<name>.py with the Python that runs Snakemake.
RUN_STAGE = "{params.command:q} --threads {threads} --attempt {resources.attempt} --log={log:q}"


wildcard_constraints:
    dataset="[^/]+",
    key=KEY_PATTERN,


rule stage:
    """The base of every stage's rule. The rule <kind>_<stage> runs workflow/scripts/<kind>_<stage>.py."""
    input:
        ancient(kiln.needs),
    output:
        record_of("base_stage"),
    log:
        kiln.log_pattern(),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=kiln.mem_mb,
        runtime=kiln.runtime,
        attempt=kiln.attempt,
    params:
        command=kiln.stage_command,
    shell:
        "{params.command:q} --threads {threads} --attempt {resources.attempt} --log={log:q}"
