"""Check the converted trajectories of all splits against each other."""

from datakiln.mesh.stages.check import check_records
from datakiln.mesh.tfrecords.convert_options import TrajectoryCheckOptions
from datakiln.pipeline.run.job import running_job

with running_job(TrajectoryCheckOptions) as job:
    check_records(job.inputs, job.options, job.out)
