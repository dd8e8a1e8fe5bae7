"""List one split's patches."""

from datakiln.grid.stages.index import write_index
from datakiln.grid.stages.options import IndexOptions
from datakiln.pipeline.run.job import running_job

with running_job(IndexOptions) as job:
    write_index(job.inputs[f"cube-{job.split}"], job.options, str(job.split), job.out)
