"""Decode a group of shards into columns."""

from datakiln.pipeline.run.job import running_job
from datakiln.records.options import ShardOptions
from datakiln.records.stages.decode import decode_shards

with running_job(ShardOptions) as job:
    decode_shards(job.sources, job.options, job.out, job.reuse)
