from .read.by_name import Stitcher, open_dataset
from .read.dataset import PatchDataset
from .read.rows import read_rows
from .read.split_files import Normalizer

__all__ = ["Normalizer", "PatchDataset", "Stitcher", "open_dataset", "read_rows"]
