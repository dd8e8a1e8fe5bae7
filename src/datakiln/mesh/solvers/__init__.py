"""One reader for each family of file formats. Each yields the frames of a run as `SourceFrame`s."""
