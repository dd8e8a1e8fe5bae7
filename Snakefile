include: "workflow/Snakefile"


rule datakiln:
    """Bring every dataset up to date. An included file cannot set the default target, so this repeats `all`."""
    default_target: True
    input:
        rules.all.input,
