"""Summarize an archive's members."""

from datakiln.archive.describe.report import report_sections
from datakiln.archive.format import STORED_ARCHIVE
from datakiln.core.description import ReportOptions
from datakiln.core.description.report import write_report
from datakiln.pipeline.run.job import running_job

with running_job(ReportOptions) as job:
    sections = report_sections(job.inputs["pack"] / STORED_ARCHIVE)
    write_report(job.out, job.dataset, job.options.warnings + job.warnings, sections)
