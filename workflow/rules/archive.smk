rule archive_pack:
    """Pack a folder into one FFRecord file."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("archive_pack"),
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


rule archive_report:
    """Summarize the archive's members."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("archive_report"),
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
