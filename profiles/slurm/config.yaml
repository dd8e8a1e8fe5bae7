# snakemake --profile profiles/slurm
executor: slurm
jobs: 100

# Without this, each job's threads are capped to the cores of the login node.
cores: 1024

# Each retry doubles the job's memory and time. After an error in the data, it only repeats the message.
retries: 2
keep-going: true
rerun-incomplete: true

# Seconds that a finished job's files may take to show on a shared file system.
latency-wait: 60

# squeue works with or without accounting. Where MinJobAge is under 300 s, use sacct.
slurm-status-command: squeue

# Set these where your cluster has no default for them.
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
