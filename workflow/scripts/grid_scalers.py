"""Write the fit as a pickle of scikit-learn's scalers."""

from datakiln.grid.stages.scalers import write_scalers
from datakiln.pipeline.run.job import running_job

with running_job(object) as job:
    write_scalers(job.inputs["fit"], job.out)
