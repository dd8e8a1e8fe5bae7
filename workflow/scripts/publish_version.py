"""Link the files of a selected version to their stable names."""

from datakiln.pipeline.run.console import job_process
from datakiln.pipeline.store.publish import publish

with job_process() as (store, arguments):
    publish(store, arguments.file)
