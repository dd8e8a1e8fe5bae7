import itertools

import pytest

from datakiln.pipeline.store import code

SCRIPT = '''
"""Doc."""
from typing import TYPE_CHECKING
from datakiln.used import value
if TYPE_CHECKING:
    import datakiln.typed
'''
MODULES = {
    "used.py": "def value(a, b=1):\n    from datakiln.deep import inner\n    return a - b\n",
    "deep/__init__.py": "",
    "deep/inner.py": "LIMIT = 1\n",
    "deep/inner.html.j2": "<p>",
    "typed.py": "",
    "unused.py": "",
}


@pytest.fixture
def digest(tmp_path, monkeypatch):
    installs = itertools.count()

    def of(changed):
        package = tmp_path / str(next(installs)) / "datakiln"
        for name, text in ({"../script.py": SCRIPT} | MODULES | changed).items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_text(text)
        monkeypatch.setattr(code, "PACKAGE", package)
        code._file_at.cache_clear()
        return code.code_digest(package.parent / "script.py")

    yield of
    code._file_at.cache_clear()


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
    ],
)
def test_comments_layout_and_modules_that_never_run_do_not(digest, changed):
    assert digest(changed) == digest({})
