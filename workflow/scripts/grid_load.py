"""Bring some periods of one source onto the dataset's grid and time step."""

from datakiln.grid.stages.load import load_maps
from datakiln.grid.stages.load_points import load_points
from datakiln.grid.stages.recipes import LoadOptions
from datakiln.pipeline.run.job import running_job

with running_job(LoadOptions) as job:
    if job.options.source.read_options.points:
        load_points(job.sources, job.options, job.out, job.cache)
    else:
        load_maps(job.sources, job.options, job.inputs, job.out, job.cache, job.reuse)
