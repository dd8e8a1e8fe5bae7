"""Write one split's normalized cube."""

from datakiln.grid.format import NORMALIZER_FILE
from datakiln.grid.normalizer import read_stored_fit
from datakiln.grid.stages.options import CubeOptions
from datakiln.grid.stages.write_cube import write_cube
from datakiln.pipeline.run.job import running_job

with running_job(CubeOptions) as job:
    fit = read_stored_fit(job.inputs["fit"] / NORMALIZER_FILE)
    write_cube(job.inputs, fit, job.options, str(job.split), job.out, threads=job.threads)
