"""Decode a group of a solver's runs."""

from datakiln.mesh.sources.runs.finding import Run
from datakiln.mesh.sources.runs.options import DecodeOptions
from datakiln.mesh.stages.runs.decode import decode_runs
from datakiln.pipeline.run.job import running_job

with running_job(DecodeOptions) as job:
    decode_runs([source for source in job.sources if isinstance(source, Run)], job.options, job.out, job.reuse)
