"""Convert one split's TFRecords to HDF5."""

from datakiln.mesh.stages.convert import convert_split
from datakiln.mesh.tfrecords.convert_options import RecordOptions
from datakiln.pipeline.run.job import running_job

with running_job(RecordOptions) as job:
    _metadata, *shards = job.sources
    convert_split([shard.path for shard in shards], job.options, job.out, threads=job.threads)
