"""Find the table's axes."""

from datakiln.grid.build.scan import scan_table
from datakiln.grid.options import ScanOptions
from datakiln.grid.table.table import Table
from datakiln.pipeline.job import running_job

with running_job(ScanOptions) as job:
    table = Table(job.sources, job.inputs.get("convert"), job.options.coordinates)
    scan_table(table, job.options, threads=job.threads).save(job.out)
