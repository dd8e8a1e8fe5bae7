"""Write the receipt that names a dataset's current version."""

from datakiln.pipeline.run.console import job_process
from datakiln.pipeline.run.job_files import read_job_file
from datakiln.pipeline.store.publish import select

with job_process() as (store, arguments):
    select(store, read_job_file(arguments.file))
