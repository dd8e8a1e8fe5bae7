from .read.frames import FrameDataset
from .read.trajectories import Trajectories

__all__ = ["FrameDataset", "Trajectories"]
