use rule stage as archive_pack with:
    """Pack folders, zips and tars into one FFRecord file."""
    output:
        record_of("archive_pack"),
    threads: 2


use rule stage as archive_report with:
    """Summarize the archive's members."""
    output:
        record_of("archive_report"),
