"""Write one split's normalized cube."""

from datakiln.grid.build.cube import write_cube
from datakiln.grid.build.grid import Grid
from datakiln.grid.layout import NORMALIZER_FILE
from datakiln.grid.options import CubeOptions
from datakiln.grid.saved import read_fit
from datakiln.pipeline.job import running_job

with running_job(CubeOptions) as job:
    grid = Grid.load(job.inputs["scan"], job.sources, job.inputs.get("convert"))
    fit = read_fit(job.inputs["fit"] / NORMALIZER_FILE)
    write_cube(grid, fit, job.options, str(job.split), job.out, threads=job.threads)
