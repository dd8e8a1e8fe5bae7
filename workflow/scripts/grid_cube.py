"""Write one split's normalized cube."""

from datakiln.grid.format import NORMALIZER_FILE
from datakiln.grid.normalizer_file import read_fit
from datakiln.grid.stages.cube.cube import write_cube
from datakiln.grid.stages.options import CubeOptions
from datakiln.grid.stages.scan.grid import Grid
from datakiln.pipeline.run.job import running_job

with running_job(CubeOptions) as job:
    grid = Grid.load(job.inputs["scan"], job.sources, job.inputs.get("convert"))
    fit = read_fit(job.inputs["fit"] / NORMALIZER_FILE)
    write_cube(grid, fit, job.options, str(job.split), job.out, threads=job.threads)
