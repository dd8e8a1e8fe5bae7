"""Write one split's HDF5 file."""

from datakiln.pipeline.run.job import running_job
from datakiln.records.options import WriteOptions
from datakiln.records.stages.write import write_split

with running_job(WriteOptions) as job:
    write_split(job.sources, job.inputs, job.options, job.out)
