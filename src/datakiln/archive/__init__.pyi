from .read.folder import PackedFolder
from .read.path_manager.handler import FFRecordHandler
from .read.path_manager.register import register_ffrecord_handler
from .read.reader import FileReader
from .stages.pack import pack_folder
from .stages.writer import FileWriter

__all__ = ["FFRecordHandler", "FileReader", "FileWriter", "PackedFolder", "pack_folder", "register_ffrecord_handler"]
