"""Fit the normalizer on `train`, or take over a saved one."""

from datakiln.grid.stages.fit.stage import write_normalizer
from datakiln.grid.stages.options import NormalizerOptions
from datakiln.pipeline.run.job import running_job

with running_job(NormalizerOptions) as job:
    write_normalizer(job.options, job.sources, job.inputs, job.borrowed, job.out, threads=job.threads)
