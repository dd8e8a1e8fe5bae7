"""Pack folders, zips and tars into one FFRecord file."""

from datakiln.archive.format import STORED_ARCHIVE
from datakiln.archive.sources.patterns import Patterns
from datakiln.archive.stages.pack import pack_sources
from datakiln.pipeline.run.job import running_job

with running_job(Patterns) as job:
    pack_sources(job.sources, job.options, job.out / STORED_ARCHIVE, job.note_checksum)
