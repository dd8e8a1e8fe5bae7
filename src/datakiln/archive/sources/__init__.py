"""Where an archive's members come from: folders, zips and tars."""
