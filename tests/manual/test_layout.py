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


def test_no_folder_is_named_build_or_holds_more_than_a_dozen_modules():
    counts = Counter(path.parent for path in MODULES if path.name != "__init__.py")
    assert [folder for folder, count in counts.items() if count > 12 or folder.name == "build"] == []
