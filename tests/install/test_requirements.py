"""The lists of dependencies agree with each other, and with what is installed."""

from importlib import metadata

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.install.lower_bounds import PROJECT, requirements
from tests.project import REPOSITORY

PYPI_NAMES = {"matplotlib-base": "matplotlib", "python-isal": "isal", "python-xxhash": "xxhash"}


def listed_in(name):
    lines = (REPOSITORY / "envs" / name).read_text().splitlines()
    return [Requirement(line) for line in lines if line and not line.startswith("#")]


def bounds(texts):
    return {canonicalize_name(PYPI_NAMES.get(each.name, each.name)): each.specifier for each in map(Requirement, texts)}


def test_the_conda_environment_has_the_bounds_of_the_plain_install_and_the_slurm_extra():
    _python, *conda, pip = yaml.safe_load((REPOSITORY / "envs" / "datakiln.yaml").read_text())["dependencies"]
    conda.remove("pip")
    assert bounds([*conda, *pip["pip"]]) == bounds([*PROJECT["dependencies"], *requirements(["slurm"])])


def test_the_constraints_pin_all_that_the_project_asks_for_and_all_that_this_needs():
    pins = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in listed_in("constraints.txt")}
    declared = [*PROJECT["dependencies"], *requirements(PROJECT["optional-dependencies"])]
    direct = [*map(Requirement, declared), *listed_in("dev.txt"), *listed_in("bench.txt")]
    assert [str(each) for each in direct if pins.get(canonicalize_name(each.name), "0") not in each.specifier] == []

    installed = {canonicalize_name(each.name): each for each in metadata.distributions()}
    needed, waiting = set(), list(direct)
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if name not in needed and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            needed.add(name)
            # What PyTorch needs depends on its build, for one kind of GPU or for none.
            if name in installed and name != "torch":
                waiting += map(Requirement, installed[name].requires or ())
    assert needed - pins.keys() - {"pip", "setuptools", "wheel"} == set()
