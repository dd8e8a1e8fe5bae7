"""Where the workflow, the files that ship with it, and the store lie."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

# A wheel carries the checkout's top-level folders inside the package.
BUNDLE = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]

SNAKEFILE = str(BUNDLE / "workflow" / "Snakefile")
SCRIPTS = BUNDLE / "workflow" / "scripts"

# The store's folder in `output_dir`, the receipt that each dataset last published, and the file in each entry that
# lists what a stage wrote.
STORE = ".store"
PUBLISHED = "published.json"
RECORD = ".record.json"

# The folders in the store that belong to no one dataset.
DOWNLOADS = ".downloads"
UNPACKED = ".unpacked"
ZARR_STAND_IN = "remote-store.json"
"""The one file in a folder of the downloads that stands for a Zarr store which is read where it lies."""

# The other folders that a run writes, relative to the working folder.
LOGS = Path("logs")
SNAKEMAKE_STATE = Path(".snakemake")
