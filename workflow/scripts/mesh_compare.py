"""Check that the decoded runs make one dataset, and warn of those that look wrong."""

from datakiln.mesh.stages.runs.compare import compare_runs
from datakiln.mesh.stages.runs.options import CompareOptions
from datakiln.pipeline.run.job import running_job

with running_job(CompareOptions) as job:
    compare_runs(job.inputs, job.options, job.out)
