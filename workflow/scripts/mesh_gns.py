"""Export one split for gns."""

from types import NoneType

from datakiln.mesh.stages.exports import export_gns
from datakiln.pipeline.run.job import running_job

with running_job(NoneType) as job:
    export_gns(job.published[f"{job.split}.h5"], job.out / "split.npz")
