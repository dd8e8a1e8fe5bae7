from .read.folder import PackedFolder
from .read.handler import FFRecordHandler
from .read.reader import FileReader
from .read.register import register_ffrecord_handler
from .stages.pack import pack_folder
from .stages.writer import FileWriter

__all__ = ["FFRecordHandler", "FileReader", "FileWriter", "PackedFolder", "pack_folder", "register_ffrecord_handler"]
