"""Pack a folder into one FFRecord file."""

from types import NoneType

from datakiln.archive.build.pack import pack_source
from datakiln.archive.layout import STORED_ARCHIVE
from datakiln.pipeline.job import running_job

with running_job(NoneType) as job:
    pack_source(job.sources[0], job.out / STORED_ARCHIVE)
