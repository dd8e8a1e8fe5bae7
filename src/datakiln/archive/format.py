"""The FFRecord format, little-endian throughout.

    u32 CRC-32 of the rest of the header | i64 N | N x u32 CRC-32 of a record | N x i64 offset | the records

A record ends where the next begins, and the last where the file ends. A packed folder's last record is its tree.
"""

import struct

SUFFIX = ".ffr"
STORED_ARCHIVE = f"archive{SUFFIX}"

PREAMBLE = struct.Struct("<Iq")
TREE_MAGIC = b"piouhjgbr"

MAX_RECORDS = 500_000_000
MAX_DEPTH = 100


def header_size(count: int) -> int:
    return PREAMBLE.size + (4 + 8) * count
