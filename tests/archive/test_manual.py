"""Everything that the guide and the reference of archives show, run on small synthetic downloads."""

import io
import json
import re
import sys

import pytest
from PIL import Image

from tests.archive.downloads import files_in, make_tar, make_zip
from tests.project import REPOSITORY, Project

PAGE = "".join((REPOSITORY / "docs" / part / "archive.md").read_text("utf-8") for part in ("guides", "reference"))


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def pictures(folder, colour):
    content = io.BytesIO()
    Image.new("RGB", (30, 20), colour).save(content, "JPEG")
    return [(f"{folder}/{number:03}.jpg", content.getvalue()) for number in (1, 2)]


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """The cats are black, and the dogs are white."""
    project = Project(tmp_path_factory.mktemp("pets"))
    (downloads := project.folder / "downloads").mkdir()
    make_zip(downloads / "train-1.zip", [*pictures("train/dog", "white"), ("README.txt", b"1"), ("__MACOSX/._a", b"")])
    make_zip(downloads / "train-2.zip", [*pictures("train/cat", "black"), ("README.txt", b"2")])
    labels = ("labels.csv", b"name,label\ncat,0\ndog,1\n")
    make_tar(downloads / "val.tar.gz", [*pictures("val/cat", "black"), *pictures("val/dog", "white"), labels])
    project.config_file.write_text("report: false\n" + blocks("yaml")[0])
    project.build()
    return project


def test_the_config_packs_the_pictures_and_the_labels(pets):
    assert len(files_in(pets.results / "pets")) == 9


def test_the_dataset_takes_ten_lines_and_gives_a_batch_in_workers_that_start_afresh(pets):
    program = blocks("python")[0]
    definition = program[program.index("class ") : program.index("if __name__")]
    assert len([line for line in definition.splitlines() if line]) <= 10
    start = 'import multiprocessing\nmultiprocessing.set_start_method("forkserver", force=True)\n'
    end = "    print([list(pictures.shape), sorted(map(list, zip(labels.tolist(), pictures[:, 0, 0, 0].tolist())))])\n"
    (pets.folder / "train.py").write_text(start + program + end)
    output = pets.run([sys.executable, "-W", "ignore", "train.py"]).stdout
    assert json.loads(output.splitlines()[-1]) == [[4, 64, 64, 3], [[0, 0], [0, 0], [1, 255], [1, 255]]]


def test_the_other_programs_run(pets):
    report = "\nprint(len(contents), table.label.tolist())"
    assert pets.run([sys.executable, "-c", "\n".join(blocks("python")[1:]) + report]).stdout == "4 [0, 1]\n"


def test_the_commands_run(pets):
    listing, table, extraction = (pets.datakiln(*line.split()[1:]) for line in blocks("sh")[0].splitlines())
    assert ("val/dog/002.jpg" in listing, table[:10], "2 files" in extraction) == (True, "name,label", True)
