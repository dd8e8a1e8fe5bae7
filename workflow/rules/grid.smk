use rule stage as grid_load with:
    """Bring a part of one source onto the dataset's grid and time step."""
    output:
        record_of("grid_load"),


use rule stage as grid_convert with:
    """Convert the source files that are not Arrow."""
    output:
        record_of("grid_convert"),


use rule stage as grid_scan with:
    """Find the table's axes."""
    output:
        record_of("grid_scan"),
    threads: 4


use rule stage as grid_fit with:
    """Fit the normalizer on `train`, or take over a saved one."""
    output:
        record_of("grid_fit"),
    threads: 2


use rule stage as grid_cube with:
    """Write one split's normalized cube."""
    output:
        record_of("grid_cube"),
    threads: 4


use rule stage as grid_index with:
    """List one split's patches."""
    output:
        record_of("grid_index"),


use rule stage as grid_report with:
    """Draw the channels, the labels, and the sources and splits in time."""
    output:
        record_of("grid_report"),
