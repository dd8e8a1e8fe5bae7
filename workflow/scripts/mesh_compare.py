"""Check that the decoded runs make one dataset, and warn of those that look wrong."""

from datakiln.mesh.run_options import CompareOptions
from datakiln.mesh.stages.compare import compare_runs
from datakiln.pipeline.run.job import running_job

with running_job(CompareOptions) as job:
    compare_runs(job.inputs, job.options, job.out)
