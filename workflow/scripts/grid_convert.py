"""Convert the source files that are not Arrow."""

from datakiln.grid.options import ConvertOptions
from datakiln.grid.table.convert import convert_sources
from datakiln.pipeline.job import running_job

with running_job(ConvertOptions) as job:
    convert_sources(job.sources, job.options.coordinates, job.out)
