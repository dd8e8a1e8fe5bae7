"""Fit the normalizer on the train years, or take over a saved one."""

from datakiln.grid.stages.fit.scalers import write_normalizer
from datakiln.grid.stages.options import NormalizerOptions
from datakiln.grid.stages.scan.grid import Grid
from datakiln.pipeline.run.job import running_job

with running_job(NormalizerOptions) as job:
    grid = Grid.load(job.inputs["scan"], job.sources, job.inputs.get("convert"))
    write_normalizer(grid, job.options.fit, job.out, threads=job.threads)
