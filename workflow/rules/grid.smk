use rule stage as grid_weights with:
    """Work out the regridding weights from a source's grid to the dataset's."""
    output:
        record_of("grid_weights"),


use rule stage as grid_load with:
    """Bring some periods of one source onto the dataset's grid and time step."""
    output:
        record_of("grid_load"),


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


use rule stage as grid_check with:
    """Refuse a dataset whose values show that some of its numbers would be wrong."""
    output:
        record_of("grid_check"),


use rule stage as grid_scalers with:
    """Write the fit as a pickle of scikit-learn's scalers."""
    output:
        record_of("grid_scalers"),


use rule stage as grid_report with:
    """Draw the channels, the labels, and the sources and splits in time."""
    output:
        record_of("grid_report"),
