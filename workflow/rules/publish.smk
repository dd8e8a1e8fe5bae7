rule select:
    """Once all of a dataset's stages are done, write the receipt that names them as its current version."""
    input:
        wiring.records_to_select,
    output:
        wiring.receipt_pattern(),
    log:
        wiring.log("select-{key}"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=wiring.select_command,
    shell:
        "{params.command:q} --log={log:q}"


# Each dataset publishes other names, and a rule's outputs are fixed.
for name in wiring.datasets:

    rule:
        """Link the selected files to their stable names, and write the manifest last."""
        name:
            f"publish_{name}"
        input:
            lambda _, name=name: wiring.receipt(name),
        output:
            wiring.data_files(name),
            [report(page, category=name) for page in wiring.reports(name)],
            wiring.manifest(name),
        log:
            wiring.log("publish", name),
        localrule: True
        conda:
            ENVIRONMENT
        params:
            command=lambda _, output, name=name: wiring.publish_command(name),
        shell:
            "{params.command:q} --log={log:q}"
