"""Find the table's axes."""

from dataclasses import replace

from datakiln.grid.normalizer import saved_axes
from datakiln.grid.tables.table import SourceTable
from datakiln.grid.stages.options import ScanOptions
from datakiln.grid.stages.scan.scan import scan_table
from datakiln.pipeline.run.job import running_job

with running_job(ScanOptions) as job:
    table = SourceTable(job.sources, job.inputs.get("convert"), job.options.coordinates)
    options = replace(job.options, saved_axes=saved_axes(job.borrowed))
    scan_table(table, options, threads=job.threads).save(job.out)
