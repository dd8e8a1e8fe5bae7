rule grid_convert:
    """Convert the source files that are not Arrow."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("grid_convert"),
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
        RUN_STAGE


rule grid_scan:
    """Find the table's axes."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("grid_scan"),
    log:
        kiln.log_pattern(),
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        mem_mb=kiln.mem_mb,
        runtime=kiln.runtime,
        attempt=kiln.attempt,
    params:
        command=kiln.stage_command,
    shell:
        RUN_STAGE


rule grid_fit:
    """Fit the normalizer on the train years."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("grid_fit"),
    log:
        kiln.log_pattern(),
    conda:
        ENVIRONMENT
    threads: 2
    resources:
        mem_mb=kiln.mem_mb,
        runtime=kiln.runtime,
        attempt=kiln.attempt,
    params:
        command=kiln.stage_command,
    shell:
        RUN_STAGE


rule grid_cube:
    """Write one split's normalized cube."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("grid_cube"),
    log:
        kiln.log_pattern(),
    conda:
        ENVIRONMENT
    threads: 4
    resources:
        mem_mb=kiln.mem_mb,
        runtime=kiln.runtime,
        attempt=kiln.attempt,
    params:
        command=kiln.stage_command,
    shell:
        RUN_STAGE


rule grid_index:
    """List one split's patches."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("grid_index"),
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
        RUN_STAGE


rule grid_report:
    """Draw the target, the channels and the splits."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("grid_report"),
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
        RUN_STAGE
