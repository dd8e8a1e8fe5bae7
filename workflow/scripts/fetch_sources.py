"""Download and unpack the sources of one dataset."""

from datakiln.pipeline.fetch.sources import run_fetches
from datakiln.pipeline.run.console import job_process
from datakiln.pipeline.run.job_files import read_job_file

if __name__ == "__main__":
    with job_process() as (store, arguments):
        run_fetches(read_job_file(arguments.file))
        store.fetched_file.touch()
