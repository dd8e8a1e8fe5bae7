"""The FFRecord format, little-endian throughout.

    u32 CRC-32 of the rest of the header | i64 N | N x u32 CRC-32 of a record | N x i64 offset | the records

A record ends where the next begins, and the last where the file ends. A packed folder's last record is its tree.
"""

import struct

SUFFIX = ".ffr"
# What the archive is called in the store. It is published as <dataset name>.ffr.
STORED_ARCHIVE = f"archive{SUFFIX}"

# The header's first two fields: its checksum, and the number of records.
PREAMBLE = struct.Struct("<Iq")
# What the tree's record begins with, before its pickle.
TREE_MAGIC = b"piouhjgbr"

MAX_RECORDS = 500_000_000
# How deep folders may nest.
MAX_DEPTH = 100


def header_size(count: int) -> int:
    """Return the size in bytes of the header of a file with `count` records."""
    return PREAMBLE.size + (4 + 8) * count
