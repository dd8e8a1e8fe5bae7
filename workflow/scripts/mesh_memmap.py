"""Export one split as a memory-mapped velocity array."""

from types import NoneType

from datakiln.mesh.stages.exports import export_memmap
from datakiln.pipeline.run.job import running_job

with running_job(NoneType) as job:
    export_memmap(job.published[f"{job.split}.h5"], job.out / "split")
