"""Write one split's decoded runs to HDF5."""

from datakiln.mesh.stages.runs.assemble import assemble_split
from datakiln.mesh.stages.runs.options import AssembleOptions
from datakiln.pipeline.run.job import running_job

with running_job(AssembleOptions) as job:
    decoded = [folder for label, folder in job.inputs.items() if label != "compare"]
    assemble_split(job.inputs["compare"], decoded, job.options, job.out)
