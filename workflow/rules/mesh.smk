use rule stage as mesh_convert with:
    """Convert one split's TFRecords to HDF5."""
    output:
        record_of("mesh_convert"),
    threads: 4


use rule stage as mesh_check with:
    """Check that the converted trajectories of all splits make one sound dataset."""
    output:
        record_of("mesh_check"),
    localrule: True


use rule stage as mesh_parameters with:
    """Gather the runs' parameters from their paths and from tables."""
    output:
        record_of("mesh_parameters"),
    localrule: True


use rule stage as mesh_decode with:
    """Decode a group of a solver's runs."""
    output:
        record_of("mesh_decode"),


use rule stage as mesh_compare with:
    """Check that the decoded runs make one sound dataset."""
    output:
        record_of("mesh_compare"),


use rule stage as mesh_assemble with:
    """Write one split's decoded runs to HDF5."""
    output:
        record_of("mesh_assemble"),


use rule stage as mesh_statistics with:
    """Compute the statistics of the train split."""
    output:
        record_of("mesh_statistics"),
    threads: 4


use rule stage as mesh_memmap with:
    """Export one split as a memory-mapped velocity array."""
    output:
        record_of("mesh_memmap"),


use rule stage as mesh_gns with:
    """Export one split for gns."""
    output:
        record_of("mesh_gns"),


use rule stage as mesh_gns_metadata with:
    """Write the metadata that gns needs beside its splits."""
    output:
        record_of("mesh_gns_metadata"),
    localrule: True


use rule stage as mesh_report with:
    """Draw the mesh and its fields."""
    output:
        record_of("mesh_report"),
