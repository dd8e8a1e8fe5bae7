"""Datasets as users derive them. A spawned worker must be able to import them."""

from datakiln.mesh import FrameDataset


class SameSample(FrameDataset):
    """Gives its first sample for every index, so that only the noise can differ."""

    def __getitem__(self, index):
        return super().__getitem__(0)


class Doubled(FrameDataset):
    def __init__(self, folder, split, factor):
        super().__init__(folder, split)
        self.factor = factor

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        return sample | {"U": self.factor * sample["U"]}
