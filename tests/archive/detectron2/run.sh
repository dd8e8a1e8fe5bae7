#!/usr/bin/env bash
# Packs the example's COCO set, deletes the folder, and runs the real detectron2 on the archive alone.
# Needs micromamba. PYTHON is a Python that has datakiln, and DETECTRON2_PREFIX keeps the 2 GB environment for next time.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
repository=$(cd "$here/../../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix=${DETECTRON2_PREFIX:-$work/environment}

if [[ ! -x $prefix/bin/python ]]; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        'detectron2=0.6=cpu_py312*' 'setuptools<81' lazy-loader python-isal python-xxhash
fi

cd "$work"
cp -r "$repository/resources/example/shapes" coco
"$PYTHON" -m snakemake --snakefile "$repository/Snakefile" --cores 2 --quiet all \
    --config report=false 'datasets={coco: {kind: archive, source: coco}}'
rm -r coco

export PYTHONPATH=$repository/src DATAKILN_CACHE=$work/cache
export DETECTRON2_ENV_MODULE=datakiln.archive.detectron2_env DATAKILN_ARCHIVES=coco=results/coco/coco.ffr
for start in fork spawn; do
    "$prefix/bin/python" "$here/train.py" "$start"
done
