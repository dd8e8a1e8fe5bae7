"""The base that every kind's readers share, tried on a reader of whole files."""

import pickle
import shutil

import pytest

from datakiln.core.readers import PinnedFile, Reader


class Bytes(Reader):
    _unpickled = ("content",)

    def __init__(self, path):
        self._file = PinnedFile(path)
        self._open()

    def _open(self):
        self.content = self._file.open(lambda path: path.read_bytes())

    def __getitem__(self, index):
        return self.content[index]

    def __getitems__(self, indices):
        return [self.content[index] for index in indices]


class Slotted(Bytes):
    __slots__ = ("scale",)


class Doubling:
    def __getitem__(self, index):
        return 2 * super().__getitem__(index)


def publish(project, text):
    (project.folder / "data").mkdir(exist_ok=True)
    (project.folder / "data" / "cat.txt").write_text(text)
    project.configure(pets={"kind": "archive", "source": "data"})
    project.build()
    return project.results / "pets" / "pets.ffr"


def test_a_pickle_keeps_the_state_and_not_the_data(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 100_000)
    reader = Slotted(tmp_path / "file")
    reader.scale, reader.note = 3, "mine"
    pickled = pickle.dumps(reader)
    copy = pickle.loads(pickled)
    assert len(pickled) < 1000
    assert (copy.scale, copy.note, copy.content) == (3, "mine", b"x" * 100_000)


def test_a_worker_gets_the_version_that_was_opened_or_an_error(project):
    pickled = pickle.dumps(Bytes(publish(project, "meow")))
    assert b"purr" in Bytes(publish(project, "purr")).content
    assert b"meow" in pickle.loads(pickled).content
    shutil.rmtree(project.results / ".store")
    with pytest.raises(ValueError, match=r"pets\.ffr was changed or removed after this reader was opened"):
        pickle.loads(pickled)


def test_clean_keeps_the_version_that_a_live_reader_holds(project):
    reader = Bytes(publish(project, "meow"))
    pickled = pickle.dumps(reader)
    publish(project, "purr")
    assert "a live reader has it open" in project.datakiln("clean", "--force")
    worker = pickle.loads(pickled)
    assert b"meow" in worker.content
    del reader
    assert "a live reader has it open" in project.datakiln("clean")
    del worker
    assert "removed" in project.datakiln("clean")


def test_a_copy_of_the_same_result_will_do(project):
    pickled = pickle.dumps(Bytes(publish(project, "meow")))
    shutil.copytree(project.results.rename(project.folder / "away") / "pets", project.results / "pets")
    assert b"meow" in pickle.loads(pickled).content


def test_a_replaced_file_without_a_manifest_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "next").write_bytes(b"new")
    pickled = pickle.dumps(Bytes(tmp_path / "file"))
    (tmp_path / "next").replace(tmp_path / "file")
    with pytest.raises(ValueError, match="Open the reader again"):
        pickle.loads(pickled)


def test_a_batch_goes_through_a_subclass_getitem_exactly_once(tmp_path):
    class Mixed(Doubling, Bytes):
        pass

    class Both(Bytes):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

        def __getitems__(self, indices):
            return [2 * item for item in super().__getitems__(indices)]

    (tmp_path / "file").write_bytes(bytes([1, 2, 3]))
    assert [reader(tmp_path / "file").__getitems__([2, 0]) for reader in (Mixed, Both)] == [[6, 2], [6, 2]]
