"""FileWriter and FileReader: ffrecord's bytes, without its faults."""

import gc
import shutil

import numpy as np
import pytest

from datakiln.archive import FileReader, FileWriter, PackedFolder
from datakiln.core.errors import DataWarning
from tests.archive.trees import MANIFEST, MEMBERS, PLAIN, WRITTEN

RECORDS = {
    "plain.ffr": PLAIN,
    "tiny.ffr": [b"123456789", b""],
    "zero_records.ffr": [],
    "multi/PART_00000.ffr": [b"r0", b"r1", b"r2"],
    "multi/PART_00001.ffr": [b"r3", b"r4", b"r5"],
    "multi/PART_00002.ffr": [b"r6"],
}


def as_bytes(records):
    return [record.tobytes() for record in records]


@pytest.mark.parametrize("name", RECORDS)
def test_reads_what_ffrecord_wrote(name):
    with FileReader(WRITTEN / name) as reader:
        assert as_bytes(reader.read(range(reader.n))) == as_bytes(reader) == RECORDS[name]


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("counted", [True, False])
def test_writes_the_bytes_that_ffrecord_wrote(tmp_path, name, counted):
    with FileWriter(tmp_path / "out.ffr", len(RECORDS[name]) if counted else None) as writer:
        for record in RECORDS[name]:
            writer.write_one(record)
    assert (tmp_path / "out.ffr").read_bytes() == (WRITTEN / name).read_bytes()
    assert [path.name for path in tmp_path.iterdir()] == ["out.ffr"]


def test_an_old_file_without_a_header_checksum_reads_with_a_warning():
    with pytest.warns(DataWarning, match="old version"):
        assert as_bytes(FileReader(WRITTEN / "legacy_zero_header_crc.ffr")) == PLAIN


def test_indices_run_on_across_a_folder_or_a_list_of_files():
    assert as_bytes(FileReader(WRITTEN / "multi")) == [text.encode() for text in MANIFEST["multi_records"]]
    files = [WRITTEN / name for name in ("multi/PART_00002.ffr", "zero_records.ffr", "tiny.ffr")]
    assert as_bytes(FileReader(files).read([1, 0, np.int64(2)])) == [b"123456789", b"r6", b""]


def test_a_missing_shard_is_noticed(tmp_path):
    for name in ("PART_00000.ffr", "PART_00002.ffr"):
        shutil.copy(WRITTEN / "multi" / name, tmp_path)
    with pytest.raises(FileNotFoundError, match="PART_00001"):
        FileReader(tmp_path)


def test_records_are_writable_bytes_and_tables_outlive_their_reader():
    record = FileReader(WRITTEN / "tiny.ffr").read_one(0)
    assert (record.dtype, record.shape, record.flags.writeable) == (np.uint8, (9,), True)
    assert FileReader(WRITTEN / "tiny.ffr").get_offsets(0).tolist() == [36, 45, 45]
    assert FileReader(WRITTEN / "tiny.ffr").get_checksums(0).tolist() == [0xCBF43926, 0]


def test_a_batch_may_exceed_4096():
    assert as_bytes(FileReader(WRITTEN / "tiny.ffr").read([0] * 5000)) == [b"123456789"] * 5000


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_is_an_index_error(index):
    reader = FileReader(WRITTEN / "tiny.ffr")
    with pytest.raises(IndexError):
        reader.read_one(index)
    with pytest.raises(IndexError):
        reader.read([0, index, 1])


@pytest.mark.parametrize(
    ("name", "error"),
    [
        (WRITTEN / "absent.ffr", FileNotFoundError),
        (WRITTEN / "manifest.json", ValueError),
        ([], ValueError),
        (3, TypeError),
    ],
)
def test_a_bad_name_is_an_ordinary_exception(name, error):
    with pytest.raises(error):
        FileReader(name)


def test_a_closed_reader_says_so():
    reader = FileReader(WRITTEN / "tiny.ffr")
    reader.close()
    with pytest.raises(ValueError, match="closed"):
        reader.read_one(0)


def test_every_byte_of_an_array_is_stored(tmp_path):
    arrays = [np.arange(10, dtype=np.float32), np.arange(400, dtype=np.uint8).reshape(4, 100), np.eye(3)[:, ::2]]
    with FileWriter(tmp_path / "a.ffr", 3) as writer:
        for each in arrays:
            writer.write_one(each)
    assert as_bytes(FileReader(tmp_path / "a.ffr")) == [each.tobytes() for each in arrays]


def test_what_cannot_be_stored_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.ffr"):
        FileWriter(tmp_path / "a.bin", 1)
    with FileWriter(tmp_path / "a.ffr", 1) as writer:
        for wrong in ("text", np.array([None])):
            with pytest.raises(TypeError):
                writer.write_one(wrong)
        writer.write_one(b"x")
        with pytest.raises(ValueError, match="opened for 1 records"):
            writer.write_one(b"y")
    assert as_bytes(FileReader(tmp_path / "a.ffr")) == [b"x"]
    assert not (tmp_path / "a.ffr").stat().st_mode & 0o111


def test_an_unfinished_writer_leaves_the_older_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.ffr"
    path.write_bytes(b"older")
    with pytest.raises(ValueError, match="0 of its 2 records"):
        FileWriter(path, 2).close()
    with pytest.raises(KeyError), FileWriter(path):
        raise KeyError
    FileWriter(path).write_one(b"never closed")
    gc.collect()
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"a.ffr": b"older"}


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_batches_work_in_loader_workers_after_a_batch_in_the_parent(start):
    from torch.utils.data import DataLoader

    folder = PackedFolder(WRITTEN / "packed.ffr")
    folder.read(list(MEMBERS))
    loader = DataLoader(folder, batch_size=4, num_workers=2, collate_fn=list, multiprocessing_context=start)
    assert sorted(record.tobytes() for batch in loader for record in batch) == sorted(MEMBERS.values())
