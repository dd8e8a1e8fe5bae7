"""Write one split's normalized cube."""

from datakiln.grid.stages.cube.stage import write_cube
from datakiln.grid.stages.options import CubeOptions
from datakiln.pipeline.run.job import running_job

with running_job(CubeOptions) as job:
    write_cube(job.options, job.sources, job.inputs, str(job.split), job.out, threads=job.threads)
