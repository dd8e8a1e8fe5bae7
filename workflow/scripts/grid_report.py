"""Draw the channels, the labels, and the sources and splits in time."""

from datakiln.core.description import ReportOptions
from datakiln.core.description.report import write_report
from datakiln.grid.describe.report import report_content
from datakiln.pipeline.run.job import running_job

with running_job(ReportOptions) as job:
    own_warnings, sections = report_content(job.inputs, job.options.details)
    write_report(job.out, job.dataset, [*job.options.warnings, *job.warnings, *own_warnings], sections)
