"""Draw the mesh and its fields."""

from types import NoneType

from datakiln.core.report import write_report
from datakiln.mesh.report import report_sections
from datakiln.pipeline.job import running_job

with running_job(NoneType) as job:
    write_report(job.out, job.dataset, job.warnings, report_sections(job.published))
