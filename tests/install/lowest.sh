#!/usr/bin/env bash
# Installs datakiln with each dependency at its declared lower bound, builds the example, and reads a sample of each
# dataset. The oldest releases have wheels for Python 3.11, which $PYTHON should therefore be.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONDONTWRITEBYTECODE # The first job to import a library compiles it for the others.

"${PYTHON:-python3}" -m venv "$scratch/venv"
cd "$scratch"
PATH=$scratch/venv/bin:$PATH
python "$checkout/tests/install/lower_bounds.py" >lowest.txt
pip install --quiet --disable-pip-version-check --no-compile --constraint lowest.txt "$checkout"

datakiln --help >/dev/null
datakiln init . --example >/dev/null
snakemake --cores 16
datakiln status
for result in results/*/; do
    datakiln verify "$result"
    datakiln inspect "$result" >/dev/null
done
python "$checkout/tests/install/read_results.py" results
