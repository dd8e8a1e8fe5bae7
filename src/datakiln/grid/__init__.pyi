from .normalizer import Normalizer
from .read.dataset import PatchDataset
from .read.stitch import Stitcher

__all__ = ["Normalizer", "PatchDataset", "Stitcher"]
