from .read.folder import PackedFolder
from .read.iopath_handler import FFRecordHandler
from .read.reader import FileReader
from .read.registration import register_ffrecord_handler
from .stages.pack import pack_folder
from .stages.writer import FileWriter

__all__ = ["FFRecordHandler", "FileReader", "FileWriter", "PackedFolder", "pack_folder", "register_ffrecord_handler"]
