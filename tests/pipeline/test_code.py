import itertools

import pytest

from datakiln.pipeline.store.code import CodeKeys

SCRIPT = '''
"""Doc."""
from typing import TYPE_CHECKING
from datakiln.used import value
import datakiln.pipeline.frame
if TYPE_CHECKING:
    import datakiln.typed
'''
MODULES = {
    "used.py": "def value(a, b=1):\n    from datakiln.deep import inner\n    return a - b\n",
    "deep/__init__.py": "",
    "deep/inner.py": "LIMIT = 1\n",
    "deep/inner.html.j2": "<p>",
    "typed.py": "",
    "pipeline/frame.py": "",
    "far/__init__.py": "",
    "far/away.py": "",
    "lazy/__init__.py": "",
    "lazy/__init__.pyi": "from ..far.away import Thing\nfrom .other import Other\n",
    "lazy/other.py": "",
    "unused.py": "",
}


@pytest.fixture
def digest(tmp_path):
    installs = itertools.count()

    def of(changed, modules=()):
        package = tmp_path / str(next(installs)) / "datakiln"
        for name, text in ({"../script.py": SCRIPT} | MODULES | changed).items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(text)
        keys = CodeKeys(tmp_path, package)
        key = keys.of_file(package.parent / "script.py", modules=modules)
        keys.save()
        return key

    return of


@pytest.mark.parametrize(
    "changed",
    [
        {"used.py": MODULES["used.py"].replace("a - b", "b - a")},
        {"used.py": MODULES["used.py"].replace("a - b", "a + b")},
        {"used.py": MODULES["used.py"].replace("b=1", "b=0")},
        {"deep/inner.py": "LIMIT = 1.0\n"},
        {"deep/inner.py": "LIMIT = '1'\n"},
        {"deep/inner.py": "LIMIT = True\n"},
        {"deep/__init__.py": "import os\n"},
        {"deep/inner.html.j2": "<div>"},
        {"../script.py": SCRIPT + "value(2)\n"},
    ],
)
def test_an_edit_to_code_that_can_run_changes_the_digest(digest, changed):
    assert digest(changed) != digest({})


@pytest.mark.parametrize(
    "changed",
    [
        {"deep/inner.py": '"""Doc."""\n\n# Why.\nLIMIT = (\n    1\n)\n"""Doc."""\n'},
        {"unused.py": "X = 1"},
        {"typed.py": "X = 1"},
        {"pipeline/frame.py": "X = 1"},
    ],
)
def test_comments_layout_and_modules_that_never_run_do_not(digest, changed):
    assert digest(changed) == digest({})


@pytest.mark.parametrize(
    "statement",
    [
        "import datakiln.far.away as a",
        "from ..far import away",
        "from ..far.away import *",
        "from datakiln.lazy import *",
        "from datakiln.lazy import Thing",
        "from datakiln import lazy",
        "importlib.import_module('datakiln.far.away')",
    ],
)
def test_every_form_of_import_is_followed(digest, statement):
    importing = {"deep/inner.py": statement}
    assert digest(importing | {"far/away.py": "X = 1"}) != digest(importing)


def test_a_module_that_is_imported_by_a_variable_counts_only_where_the_stage_names_it(digest):
    importing = {"deep/inner.py": "import_module(NAMES[suffix])"}
    edited = importing | {"far/away.py": "X = 1"}
    assert digest(edited) == digest(importing)
    assert digest(edited, ["datakiln.far.away"]) != digest(importing, ["datakiln.far.away"])


def test_a_lazy_package_brings_in_only_the_name_that_is_asked_for(digest):
    importing = {"deep/inner.py": "from datakiln.lazy import Other"}
    assert digest(importing | {"far/away.py": "X = 1"}) == digest(importing)
