from .read.by_name import open_dataset
from .read.dataset import PatchDataset
from .read.normalizer import Normalizer
from .read.rows import read_rows
from .read.stitch import Stitcher

__all__ = ["Normalizer", "PatchDataset", "Stitcher", "open_dataset", "read_rows"]
