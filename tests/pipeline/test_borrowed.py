"""A dataset whose `normalizer` is published by another."""

import pytest


@pytest.fixture
def refitted(lab):
    """`new` was built with the normalizer of `sea`, whose train years have changed since."""
    lab.keep_only("sea")
    lab.datasets["new"] = lab.datasets["sea"] | {"normalizer": "results/sea", "splits": {"new": [2005, 2005]}}
    lab.save()
    lab.build()
    lab.change("sea", splits={"train": [2000, 2001]})
    return lab


def test_the_run_that_replaces_it_fails_and_the_next_one_follows_it(refitted):
    lab = refitted
    assert "new: up to date, but results/sea/normalizer.json will be rebuilt" in lab.datakiln("status", check=False)
    output = lab.snakemake(check=False).stdout
    assert "new: it is stale, as results/sea/normalizer.json changed" in output
    assert "Traceback" not in output
    assert "new: results/sea/normalizer.json changed: the fit" in lab.datakiln("status", check=False)
    assert lab.rerun() == {"new/fit", "new/cube-new", "new/index-new"}
    assert lab.published()["new/normalizer.json"] == lab.published()["sea/normalizer.json"]


def test_a_run_that_was_asked_for_the_other_dataset_alone_succeeds(refitted):
    assert "sea/fit" in refitted.rerun("results/sea/manifest.json")
