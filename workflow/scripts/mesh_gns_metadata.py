"""Write the metadata that gns needs beside its splits."""

from types import NoneType

from datakiln.mesh.build.exports import export_gns_metadata
from datakiln.mesh.layout import STORED_SPLIT
from datakiln.pipeline.job import running_job

with running_job(NoneType) as job:
    export_gns_metadata([folder / STORED_SPLIT for folder in job.inputs.values()], job.out / "metadata.json")
