"""What is public is kept working for good, so it must be just what docs/api.md lists."""

import importlib
import inspect
import re

import pytest

from tests.project import REPOSITORY

SECTIONS = dict(re.findall(r"^## `(.+?)`\n(.*?)(?=^## |\Z)", (REPOSITORY / "docs" / "api.md").read_text(), re.M | re.S))


@pytest.mark.parametrize("name", ["datakiln", *(f"datakiln.{each}" for each in ("mesh", "grid", "archive", "compat"))])
def test_a_module_exports_what_the_manual_lists_with_those_arguments(name):
    module = importlib.import_module(name)
    listed = {
        top: (method, arguments)
        for top, method, arguments in re.findall(r"^\| `(\w+)\.?(\w*)(.*?)`", SECTIONS[name], re.M)
    }
    assert set(module.__all__) == listed.keys()
    for top, (method, arguments) in listed.items():
        thing = getattr(module, top)
        if arguments:
            signature = inspect.signature(getattr(thing, method) if method else thing)
            bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
            assert str(inspect.Signature(bare)).replace("'", '"') == arguments
        if inspect.isclass(thing) and top != "FFRecordHandler":  # Its methods are iopath's.
            own = [member for member in vars(thing) if not member.startswith("_")]
            assert [member for member in own if not re.search(rf"[`.]{member}\b", SECTIONS[name])] == []
