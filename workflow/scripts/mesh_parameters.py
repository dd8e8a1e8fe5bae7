"""Gather the runs' parameters from their paths and from tables."""

from datakiln.mesh.run_options import ParameterOptions
from datakiln.mesh.stages.parameters import write_parameters
from datakiln.pipeline.run.job import running_job

with running_job(ParameterOptions) as job:
    write_parameters([source.path for source in job.sources], job.options, job.out)
