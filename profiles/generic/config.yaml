# snakemake --profile profiles/generic
executor: cluster-generic
jobs: 100

# Keep the pair for your scheduler, and add your queue and account. {resources.runtime} is in minutes.
# PBS
cluster-generic-submit-cmd: qsub -V -l select=1:ncpus={threads}:mem={resources.mem_mb}mb -l walltime={resources.runtime}:00 -j oe -o logs/
cluster-generic-cancel-cmd: qdel
# SGE, which counts memory for each slot
# cluster-generic-submit-cmd: qsub -terse -V -cwd -pe smp {threads} -l h_vmem=$(({resources.mem_mb} / {threads}))M,h_rt=$(({resources.runtime} * 60)) -j y -o logs/
# cluster-generic-cancel-cmd: qdel
# LSF
# cluster-generic-submit-cmd: bsub -n {threads} -R "span[hosts=1]" -M {resources.mem_mb}MB -W {resources.runtime} -o logs/%J.out

# Without this, each job's threads are capped to the cores of the login node.
cores: 1024

# Each retry doubles the job's memory and time. After an error in the data, it only repeats the message.
retries: 2
keep-going: true
rerun-incomplete: true

# Seconds that a finished job's files may take to show on a shared file system.
latency-wait: 60
