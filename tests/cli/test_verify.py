import os

import pytest

from tests.lab import flip_a_bit, writable


def test_verify_names_each_kind_of_damage_and_its_remedy_works(lab):
    before = lab.published()
    assert "all as the manifest says" in lab.datakiln("verify", "results/flow")
    (lab.results / "flow" / "train.h5").unlink()
    os.truncate(writable(lab.results / "flow" / "valid.h5"), 1000)
    flip_a_bit(lab.results / "flow" / "test.h5")

    output = lab.datakiln("verify", "results/flow", check=False)
    assert "results/flow/train.h5 is missing" in output
    assert "results/flow/valid.h5 is cut short" in output
    assert "results/flow/test.h5 is damaged" in output
    assert "stats.json" not in output
    assert "delete each file named here and run `snakemake` again" in output

    for name in ("valid.h5", "test.h5"):
        (lab.results / "flow" / name).unlink()
    assert lab.rerun() == {"flow/convert-valid", "flow/convert-test"}
    assert lab.published() == before


@pytest.mark.parametrize("name", ["alone.ffr", "data/flow/test.tfrecord", "results/flow/test.h5"])
def test_verify_finds_a_flipped_bit_in_a_single_file(lab, name):
    (lab.folder / "alone.ffr").write_bytes((lab.results / "files" / "files.ffr").read_bytes())
    lab.datakiln("verify", name)
    flip_a_bit(lab.folder / name)
    output = lab.datakiln("verify", name, check=False)
    assert name in output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("path", "message"),
    [("data", "holds no manifest.json"), ("data/files/a.txt", "has no checksums"), ("nothing", "Check the path")],
)
def test_verify_says_what_it_cannot_check(unbuilt_lab, path, message):
    assert message in unbuilt_lab.datakiln("verify", path, check=False)
