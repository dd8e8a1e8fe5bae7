from datakiln.pipeline.kinds import KINDS
from datakiln.core.keys import KEY_PATTERN
from datakiln.pipeline.wiring import Wiring

wiring = Wiring(config, workflow, verbatim=local)
record_of = wiring.record_pattern

ENVIRONMENT = "../../envs/datakiln.yaml"


wildcard_constraints:
    dataset="[^/]+",
    key=KEY_PATTERN,


rule stage:
    """The base of every stage's rule. The rule <kind>_<stage> runs workflow/scripts/<kind>_<stage>.py."""
    input:
        wiring.needs,
    output:
        record_of("base_stage"),
    log:
        wiring.log("{label}-{key}"),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=wiring.mem_mb,
        runtime=wiring.runtime,
        attempt=wiring.attempt,
    params:
        command=wiring.stage_command,
    shell:
        "{params.command:q} --threads {threads} --attempt {resources.attempt} --log={log:q}"
