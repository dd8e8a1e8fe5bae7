"""Rules of the source tree that keep it easy to find one's way in."""

import ast
from collections import Counter

from tests.project import REPOSITORY

MODULES = sorted((REPOSITORY / "src").rglob("*.py"))


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_bytes()) for path in MODULES)
    names = Counter(
        node.name.lstrip("_") for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    )
    # `datakiln.grid.Normalizer` and `datakiln.mesh.Normalizer` are public, and play the same part in their kinds.
    assert {name: count for name, count in names.items() if count > 1} == {"Normalizer": 2}


def test_no_package_lies_more_than_two_folders_below_datakiln():
    assert [path for path in MODULES if len(path.relative_to(REPOSITORY / "src").parts) > 4] == []
