"""What is public is kept working for good, so it must be just what the manual lists."""

import importlib
import inspect
import re

import pytest

from tests.project import REPOSITORY

SECTIONS = {
    module: text
    for page in REPOSITORY.glob("docs/**/*.md")
    for module, text in re.findall(r"^## `(datakiln[.\w]*)`\n(.*?)(?=^## |\Z)", page.read_text(), re.M | re.S)
}
PUBLIC = sorted(f"datakiln.{path.parent.name}" for path in REPOSITORY.glob("src/datakiln/*/__init__.pyi"))


@pytest.mark.parametrize("name", ["datakiln", *PUBLIC])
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
            bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
            assert str(inspect.Signature(bare)).replace("'", '"') == arguments
        if inspect.isclass(thing) and top != "FFRecordHandler":  # Its methods are iopath's.
            own = [member for member in vars(thing) if not member.startswith("_")]
            assert [member for member in own if not re.search(rf"[`.]{member}\b", SECTIONS[name])] == []
