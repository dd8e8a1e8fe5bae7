from .read.dataset import RecordDataset, collate

__all__ = ["RecordDataset", "collate"]
