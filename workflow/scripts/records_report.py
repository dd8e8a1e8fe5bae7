"""Show the schema, histograms and thumbnails."""

from datakiln.core.description import ReportOptions
from datakiln.core.description.report import write_report
from datakiln.pipeline.run.job import running_job
from datakiln.records.describe.report import report_sections

with running_job(ReportOptions) as job:
    write_report(job.out, job.dataset, job.options.warnings + job.warnings, report_sections(job.inputs))
