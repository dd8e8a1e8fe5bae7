"""Refuse a dataset whose values show that some of its numbers would be wrong."""

from datakiln.grid.stages.check import check_dataset
from datakiln.grid.stages.options import CheckOptions
from datakiln.pipeline.run.job import running_job

with running_job(CheckOptions) as job:
    check_dataset(job.inputs, job.options)
