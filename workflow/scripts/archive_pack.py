"""Pack a folder into one FFRecord file."""

from types import NoneType

from datakiln.archive.format import STORED_ARCHIVE
from datakiln.archive.stages.pack import pack_source
from datakiln.pipeline.run.job import running_job

with running_job(NoneType) as job:
    pack_source(job.sources[0], job.out / STORED_ARCHIVE)
