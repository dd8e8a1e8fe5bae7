rule select:
    """Once all of a dataset's stages are done, write the receipt that names them as its current version."""
    input:
        lambda wildcards: kiln.records(wildcards.dataset),
    output:
        kiln.receipt_pattern,
    log:
        kiln.log_pattern("select"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=kiln.select_command,
    shell:
        "{params.command:q} --log={log:q}"


# Each dataset publishes other names, and a rule's outputs are fixed.
for name in kiln.plans:

    rule:
        """Link the selected files to their stable names, and write the manifest last."""
        name:
            f"publish_{name}"
        input:
            receipt=lambda _, name=name: kiln.receipt(name),
            records=ancient(lambda _, name=name: kiln.records(name)),
        output:
            kiln.data_files(name),
            [report(page, category=name) for page in kiln.reports(name)],
            kiln.manifest(name),
        log:
            f"logs/{name}/publish.log",
        localrule: True
        conda:
            ENVIRONMENT
        params:
            command=lambda _, output, name=name: kiln.publish_command(name),
        shell:
            "{params.command:q} --log={log:q}"
