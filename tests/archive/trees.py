"""The files that ffrecord wrote, and ways to make folders and archives without datakiln."""

import json
import struct
import zlib
from pathlib import Path

WRITTEN = Path(__file__).with_name("ffrecord")
MANIFEST = json.loads((WRITTEN / "manifest.json").read_text())
MEMBERS = {name: bytes.fromhex(content) for name, content in MANIFEST["tree_files_hex"].items()}
PLAIN = [bytes.fromhex(content) for content in MANIFEST["plain_records_hex"]]


def make_folder(folder, members=MEMBERS, empty=MANIFEST["tree_empty_dirs"]):
    for name in ("", *empty):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, content in members.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents_of(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def forge(path, records):
    """An FFRecord file with right checksums, whatever its records say."""
    count = len(records)
    offsets = [12 + 12 * count + sum(map(len, records[:index])) for index in range(count)]
    tables = struct.pack(f"<q{count}I{count}q", count, *map(zlib.crc32, records), *offsets)
    path.write_bytes(struct.pack("<I", zlib.crc32(tables)) + tables + b"".join(records))
    return path
