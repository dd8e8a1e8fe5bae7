"""Reports of unusual data. Those of the example are loaded in a browser with the manual's tests."""

import re

import pytest

from tests.archive.trees import make_folder
from tests.grid.tables import SETTINGS, table_of
from tests.mesh.records import BY_USERS, FLAG, PLATE, WATER, stocked

MARKUP = "<img src=x onerror=alert(1)> $\\frac$"


def report_of(project, **settings):
    project.configure(report=True, a=settings)
    project.build()
    page = (project.results / "a" / "report.html").read_text()
    assert set(re.findall(r'<\w+ (?:src|href)="?(\w*)', page)) <= {"data"}
    return page


@pytest.mark.parametrize(
    ("meta", "pictures"), [(PLATE, 4), (FLAG, 4), (WATER, 4), (WATER | {"dim": 3}, 4), (BY_USERS, 1)]
)
def test_each_shape_of_mesh_and_particles_is_drawn(project, meta, pictures):
    assert report_of(project, kind="mesh", source=stocked(project.folder / "data", meta)).count("<img") == pictures


def test_a_grids_warnings_come_first_and_its_names_stay_text(project):
    table_of().query("month != 7").assign(**{MARKUP: 1.0}).to_feather(project.folder / "t.feather")
    page = report_of(
        project,
        kind="grid",
        source="t.feather",
        **SETTINGS | {"splits": {"train": [2000, 2001], "all": [2000, 2002]}, "allow": ["overlapping_splits"]},
    )
    warnings = page[page.index("<body>") : page.index("</section>")]
    assert ["overlap" in warnings, "no record for 2 months" in warnings, "`&lt;img src=x" in warnings] == [True] * 3
    assert page.count("<img") == page.count('<img src="data:') > 0


def test_an_archives_names_stay_text_and_a_broken_image_is_said_to_be(project):
    page = report_of(
        project, kind="archive", source=make_folder(project.folder / "data", {f"{MARKUP}/\udcff.png": b"no"})
    )
    assert "&lt;img src=x" in page
    assert "does not open as an image" in page
