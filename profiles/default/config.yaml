# Snakemake applies this profile to every run in this folder, on top of any `--profile`.

# Rows of progress and a summary. `--verbose` shows Snakemake's own output.
logger: [datakiln]

# One dataset's failure does not stop the others.
keep-going: true
rerun-incomplete: true

# The default scheduler starts a solver whenever a job ends.
scheduler: greedy
