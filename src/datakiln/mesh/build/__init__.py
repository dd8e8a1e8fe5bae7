"""The stages that turn TFRecords into HDF5, statistics and exports."""
