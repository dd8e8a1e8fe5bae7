"""Convert the source files that are not Arrow."""

from datakiln.grid.tables.convert import convert_sources
from datakiln.grid.stages.options import ConvertOptions
from datakiln.pipeline.run.job import running_job

with running_job(ConvertOptions) as job:
    convert_sources(job.sources, job.options.coordinates, job.out)
