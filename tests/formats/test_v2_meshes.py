"""tests/formats/v2/ holds synthetic meshes as format version 2 wrote them. They must always open."""

from datakiln.cli.verify import verify_path
from datakiln.mesh import FrameDataset, Normalizer
from tests.mesh.solvers import EDGES, edges_of
from tests.project import REPOSITORY

V2 = REPOSITORY / "tests/formats/v2"


def test_a_run_of_mixed_cells_opens():
    """A unit square with a triangle on its right side. `p` is 10 frame + node."""
    sample = FrameDataset(V2 / "mixed", "train")[0]
    assert (sample["cells"].tolist(), sample["cell_types"].tolist()) == ([[0, 1, 2, 3], [1, 4, 2, -1]], [9, 5])
    assert {(a, b) for a, b in edges_of(sample) if a < b} == {(0, 1), (1, 2), (2, 3), (0, 3), (1, 4), (2, 4)}
    assert sample["next_p"].ravel().tolist() == [10, 11, 12, 13, 14]
    assert Normalizer.load(V2 / "mixed").inverse("p", [0.0]).tolist() == [7]
    assert "all as the manifest says" in verify_path(V2 / "mixed")


def test_records_with_a_stated_cell_type_open():
    """Four squares on a saddle, whose corners alone would make them tetrahedra."""
    assert edges_of(FrameDataset(V2 / "saddle", "train")[0]) == EDGES
