# snakemake --profile profiles/generic
executor: cluster-generic
jobs: 100

# Keep the three lines for your scheduler, and add your queue and account. {resources.runtime} is in minutes.
# The path of status.py is relative to the working folder.

# PBS Professional or OpenPBS
cluster-generic-submit-cmd: qsub -V -l select=1:ncpus={threads}:mem={resources.mem_mb}mb -l walltime={resources.runtime}:00 -j oe -o logs/
cluster-generic-status-cmd: python3 profiles/generic/status.py pbs
cluster-generic-cancel-cmd: qdel

# SGE, which counts memory for each slot. Do not use h_vmem for it: that limits the address space, of which
# threads and mapped files take many times the memory that a job uses.
# cluster-generic-submit-cmd: qsub -terse -V -cwd -S /bin/sh -pe smp {threads} -l mem_free=$((({resources.mem_mb} + {threads} - 1) / {threads}))M,h_rt=$(({resources.runtime} * 60)) -j y -o logs/
# cluster-generic-status-cmd: python3 profiles/generic/status.py sge
# cluster-generic-cancel-cmd: qdel

# LSF 10.1.0.9 or newer; before that, remove "/job". rusage reserves the memory, and -M limits it.
# grep picks the job's id out of the sentence that bsub prints.
# cluster-generic-submit-cmd: sh -c 'bsub -n {threads} -R "span[hosts=1] rusage[mem={resources.mem_mb}MB/job]" -M {resources.mem_mb}MB -W {resources.runtime} -o logs/%J.out "$0" | grep -Po "^Job <\K[0-9]+"'
# cluster-generic-status-cmd: python3 profiles/generic/status.py lsf
# cluster-generic-cancel-cmd: bkill

# Slurm, if profiles/slurm does not suit your site
# cluster-generic-submit-cmd: sbatch --parsable -c {threads} --mem {resources.mem_mb} -t {resources.runtime} -o logs/%j.out
# cluster-generic-status-cmd: python3 profiles/generic/status.py slurm
# cluster-generic-cancel-cmd: scancel

# Without this, each job's threads are capped to the cores of the login node.
cores: 1024

# Each retry doubles the job's memory and time. After an error in the data, it only repeats the message.
retries: 2
keep-going: true
rerun-incomplete: true

# Seconds that a finished job's files may take to show on a shared file system.
latency-wait: 60
