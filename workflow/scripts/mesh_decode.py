"""Decode a group of a solver's runs."""

from datakiln.mesh.run_options import DecodeOptions
from datakiln.mesh.runs.finding import Run
from datakiln.mesh.stages.decode import decode_runs
from datakiln.pipeline.run.job import running_job

with running_job(DecodeOptions) as job:
    decode_runs([source for source in job.sources if isinstance(source, Run)], job.options, job.out, job.reuse)
