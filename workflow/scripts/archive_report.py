"""Summarize an archive's members."""

from datakiln.archive.layout import STORED_ARCHIVE
from datakiln.archive.report import report_sections
from datakiln.core.description import ReportOptions
from datakiln.core.report import write_report
from datakiln.pipeline.job import running_job

with running_job(ReportOptions) as job:
    write_report(
        job.out, job.dataset, job.options.warnings + job.warnings, report_sections(job.inputs["pack"] / STORED_ARCHIVE)
    )
