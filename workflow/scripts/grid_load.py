"""Bring one part of one source onto the dataset's grid and time step."""

from datakiln.grid.stages.load.maps import load_maps
from datakiln.grid.stages.load.options import LoadOptions, paths_of
from datakiln.grid.stages.load.points import load_points
from datakiln.pipeline.run.job import running_job

with running_job(LoadOptions) as job:
    if job.options.recipe.points:
        load_points(paths_of(job.sources), job.options, job.out)
    else:
        load_maps(paths_of(job.sources), job.options, job.out, job.reuse)
