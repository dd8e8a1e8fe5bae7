from .dataset import OceanDatasetMmap
from .grid import get_preprocessed_npy_path, load_normalizer, preprocess_to_npy
from .mesh import load_dataset

__all__ = ["OceanDatasetMmap", "get_preprocessed_npy_path", "load_dataset", "load_normalizer", "preprocess_to_npy"]
