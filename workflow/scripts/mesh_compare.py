"""Check that the decoded runs make one sound dataset."""

from datakiln.mesh.run_options import CompareOptions
from datakiln.mesh.stages.compare import compare_runs
from datakiln.pipeline.run.job import running_job

with running_job(CompareOptions) as job:
    compare_runs(job.inputs, job.options, job.out)
