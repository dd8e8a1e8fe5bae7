checkpoint datakiln_fetch:
    """Download and unpack a dataset's sources, after any rule of the user's that makes them. Then it can be planned."""
    input:
        wiring.sources_made_by_rules,
    output:
        wiring.fetched_pattern(),
    log:
        wiring.log("fetch"),
    # The nodes of a cluster often have no network.
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=wiring.fetch_command,
    shell:
        "{params.command:q} --log={log:q}"


rule datakiln_unplanned:
    """Stands for the files of a dataset that cannot be planned yet, so that an old one is not taken for up to date."""
    input:
        wiring.refuse_unplanned,
    output:
        wiring.unplanned_pattern(),
    log:
        wiring.log("unplanned-{file}"),
    conda:
        ENVIRONMENT
    shell:
        "false"
