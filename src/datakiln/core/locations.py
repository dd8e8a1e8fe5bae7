"""Where the workflow and the files that ship with it lie."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

# A wheel carries the checkout's top-level folders inside the package.
BUNDLE = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]

SNAKEFILE = str(BUNDLE / "workflow" / "Snakefile")
SCRIPTS = BUNDLE / "workflow" / "scripts"
