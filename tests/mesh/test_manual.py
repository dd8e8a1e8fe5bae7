"""The config and the programs of docs/guides/simulations.md run as they are written."""

import re
import sys

import yaml

from tests.mesh.solvers import velocity, write_multiblock
from tests.project import REPOSITORY


def test_the_page_leads_from_its_config_to_a_batch(project):
    page = (REPOSITORY / "docs/guides/simulations.md").read_text("utf-8")
    [config], programs = (re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) for language in ("yaml", "python"))
    for number in range(1, 21):
        write_multiblock(project.folder / f"runs/re_{number}0", velocity(number))
    project.configure(**yaml.safe_load(config)["datasets"])
    project.build()
    for number, program in enumerate(reversed(programs)):
        (project.folder / f"program_{number}.py").write_text(program)
        output = project.run([sys.executable, f"program_{number}.py"]).stdout
    assert (project.folder / "rollout.xdmf").exists()
    assert output.endswith("(36, 2) (96, 3) (36, 2) 4\n")
