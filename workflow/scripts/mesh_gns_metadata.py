"""Write the metadata that gns needs beside its splits."""

from types import NoneType

from datakiln.mesh.format import STORED_SPLIT
from datakiln.mesh.stages.exports import export_gns_metadata
from datakiln.pipeline.run.job import running_job

with running_job(NoneType) as job:
    export_gns_metadata([folder / STORED_SPLIT for folder in job.inputs.values()], job.out / "metadata.json")
