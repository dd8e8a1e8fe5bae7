"""Find the one schema of all records."""

from datakiln.pipeline.run.job import running_job
from datakiln.records.options import SchemaOptions
from datakiln.records.stages.schema import write_schema

with running_job(SchemaOptions) as job:
    write_schema(job.inputs.values(), job.options, job.out)
