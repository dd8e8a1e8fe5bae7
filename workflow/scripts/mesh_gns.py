"""Export one split for gns."""

from types import NoneType

from datakiln.mesh.format import STORED_SPLIT
from datakiln.mesh.stages.exports import export_gns
from datakiln.pipeline.run.job import running_job

with running_job(NoneType) as job:
    export_gns(job.inputs[f"convert-{job.split}"] / STORED_SPLIT, job.out / "split.npz")
