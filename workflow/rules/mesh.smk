rule mesh_convert:
    """Convert one split's TFRecords to HDF5."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("mesh_convert"),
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


rule mesh_statistics:
    """Compute the statistics of the train split."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("mesh_statistics"),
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


rule mesh_memmap:
    """Export one split as a memory-mapped velocity array."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("mesh_memmap"),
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


rule mesh_gns:
    """Export one split for gns."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("mesh_gns"),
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


rule mesh_gns_metadata:
    """Write the metadata that gns needs beside its splits."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("mesh_gns_metadata"),
    log:
        kiln.log_pattern(),
    localrule: True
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


rule mesh_report:
    """Draw the mesh and its fields."""
    input:
        ancient(kiln.needs),
    output:
        kiln.record_pattern("mesh_report"),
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
