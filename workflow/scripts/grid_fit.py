"""Fit the normalizer on `train`, or take over a saved one."""

from datakiln.grid.stages.fit import write_new_fit, write_saved_fit
from datakiln.grid.stages.options import FitOptions, SavedFitOptions
from datakiln.pipeline.run.job import running_job

with running_job(object) as job:
    if isinstance(job.options, FitOptions):
        write_new_fit(job.inputs, job.options, job.out, threads=job.threads)
    else:
        assert isinstance(job.options, SavedFitOptions)
        write_saved_fit(job.borrowed, job.options, job.out)
