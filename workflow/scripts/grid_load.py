"""Bring one part of one source onto the dataset's grid and time step."""

from datakiln.grid.stages.load.maps import load_maps
from datakiln.grid.stages.load.options import LoadOptions, paths_of
from datakiln.grid.stages.load.points import load_points
from datakiln.pipeline.run.job import running_job

with running_job(LoadOptions) as job:
    load = load_points if job.options.recipe.points else load_maps
    load(paths_of(job.sources), job.options, job.out)
