"""Write one split's decoded runs to HDF5."""

from datakiln.mesh.run_options import AssembleOptions
from datakiln.mesh.stages.assemble import assemble_split
from datakiln.pipeline.run.job import running_job

with running_job(AssembleOptions) as job:
    decoded = [folder for label, folder in job.inputs.items() if label != "compare"]
    assemble_split(job.inputs["compare"], decoded, str(job.split), job.options, job.out)
