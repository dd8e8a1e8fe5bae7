import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.project import REPOSITORY, Project


def test_an_installed_wheel_builds_the_example_outside_the_checkout_without_activation(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, REPOSITORY], check=True)
    [wheel] = tmp_path.glob("*.whl")
    home = tmp_path / "a venv"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel], check=True)
    # Lend it this environment's libraries. A folder in a .pth file comes later, and its own .pth files are unread.
    [packages] = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    work = Project(tmp_path / "work")
    work.env = {**os.environ, "PATH": os.defpath}
    assert Path(work.run([python, "-c", "import datakiln; print(datakiln.SNAKEFILE)"]).stdout).is_relative_to(home)
    work.run([home / "bin" / "datakiln", "init", ".", "--example"])
    work.run([python, "-m", "snakemake", "--cores", "16"])
    assert [work.manifest(name)["kind"] for name in ("flow", "pacific", "shapes")] == ["mesh", "grid", "archive"]
    assert work.run([home / "bin" / "datakiln", "status"]).stdout.count("up to date") == 4
