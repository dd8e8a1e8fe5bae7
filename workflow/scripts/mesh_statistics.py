"""Compute the statistics of the train split."""

from types import NoneType

from datakiln.mesh.format import STATISTICS_FILE
from datakiln.mesh.stages.statistics import write_statistics
from datakiln.pipeline.run.job import running_job

with running_job(NoneType) as job:
    write_statistics(job.published["train.h5"], job.out / STATISTICS_FILE, threads=job.threads)
