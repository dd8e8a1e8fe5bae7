"""Make one entry of the store: run the stage's own script, unless the store has the same result already."""

from datakiln.pipeline.run.console import job_process
from datakiln.pipeline.run.job_files import read_job_file
from datakiln.pipeline.run.stage_job import run_stage

if __name__ == "__main__":
    with job_process() as (_, arguments):
        run_stage(read_job_file(arguments.file), arguments.threads)
