"""List one split's patches."""

from datakiln.grid.build.index import write_index
from datakiln.grid.options import IndexOptions
from datakiln.pipeline.job import running_job

with running_job(IndexOptions) as job:
    write_index(job.inputs[f"cube-{job.split}"], job.options, str(job.split), job.out)
