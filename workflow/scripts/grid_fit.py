"""Fit the normalizer on the train years, or take over a saved one."""

from datakiln.grid.build.grid import Grid
from datakiln.grid.build.scalers import write_normalizer
from datakiln.grid.options import NormalizerOptions
from datakiln.pipeline.job import running_job

with running_job(NormalizerOptions) as job:
    grid = Grid.load(job.inputs["scan"], job.sources, job.inputs.get("convert"))
    write_normalizer(grid, job.options.fit, job.out, threads=job.threads)
