from .read.dataset import PatchDataset
from .read.normalizer import Normalizer
from .read.stitch import Stitcher

__all__ = ["Normalizer", "PatchDataset", "Stitcher"]
