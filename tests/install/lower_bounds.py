"""Prints pip constraints that hold each requirement in pyproject.toml at its declared lower bound.

With the names of extras as arguments, it prints those of the extras alone. They need some newer libraries than the
plain install does, so the two cannot be at their lower bounds together.
"""

import re
import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def requirements(extras):
    return [each for extra in extras for each in PROJECT["optional-dependencies"][extra]]


if __name__ == "__main__":
    for requirement in requirements(sys.argv[1:]) or PROJECT["dependencies"]:
        name, version = re.match(r"([\w.-]+)>=([\w.]+)", requirement).groups()
        print(f"{name}=={version}")
