"""Measure the numeric features of `train`."""

from datakiln.pipeline.run.job import running_job
from datakiln.records.format import STATISTICS_FILE, STORED_SPLIT
from datakiln.records.stages.statistics import write_statistics

with running_job(object) as job:
    write_statistics(job.inputs["write-train"] / STORED_SPLIT, job.out / STATISTICS_FILE)
