"""Compute the statistics of the train split."""

from types import NoneType

from datakiln.mesh.build.statistics import write_statistics
from datakiln.mesh.layout import STATISTICS_FILE, STORED_SPLIT
from datakiln.pipeline.job import running_job

with running_job(NoneType) as job:
    write_statistics(job.inputs["convert-train"] / STORED_SPLIT, job.out / STATISTICS_FILE, threads=job.threads)
