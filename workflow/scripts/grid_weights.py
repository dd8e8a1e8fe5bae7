"""Work out the regridding weights from a source's grid to the dataset's."""

from datakiln.grid.stages.recipes import WeightsOptions
from datakiln.grid.stages.weights import write_weights
from datakiln.pipeline.run.job import running_job

with running_job(WeightsOptions) as job:
    write_weights(job.sources[0], job.options, job.out)
