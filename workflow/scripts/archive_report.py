"""Summarize an archive's members."""

from datakiln.archive.layout import STORED_ARCHIVE
from datakiln.archive.report import report_sections
from datakiln.core.description import ReportOptions
from datakiln.core.report import write_report
from datakiln.pipeline.job import running_job

with running_job(ReportOptions) as job:
    sections = report_sections(job.inputs["pack"] / STORED_ARCHIVE)
    write_report(job.out, job.dataset, job.options.warnings + job.warnings, sections)
