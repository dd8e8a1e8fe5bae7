use rule stage as records_decode with:
    """Decode a group of shards into columns."""
    output:
        record_of("records_decode"),


use rule stage as records_schema with:
    """Find the one schema of all records."""
    output:
        record_of("records_schema"),


use rule stage as records_write with:
    """Write one split's HDF5 file."""
    output:
        record_of("records_write"),


use rule stage as records_statistics with:
    """Measure the numeric features of `train`."""
    output:
        record_of("records_statistics"),


use rule stage as records_report with:
    """Show the schema, histograms and thumbnails."""
    output:
        record_of("records_report"),
