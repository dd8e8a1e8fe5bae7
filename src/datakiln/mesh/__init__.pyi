from .read.batch import collate
from .read.frames import FrameDataset
from .read.normalizer import Normalizer
from .read.paraview import write_xdmf
from .read.trajectories import Trajectories

__all__ = ["FrameDataset", "Normalizer", "Trajectories", "collate", "write_xdmf"]
