#!/usr/bin/env bash
# Runs a command beside a one-node Slurm, which it starts and stops. Needs root, and Debian's
# slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail

# In namespaces of its own, nothing listens outside them, and the machine's /etc/slurm stays as it is.
if [[ -z ${DATAKILN_IN_NAMESPACE:-} ]]; then
    DATAKILN_IN_NAMESPACE=1 exec unshare --net --mount bash "$0" "$@"
fi

run=$(mktemp -d)
daemons=()
stop() {
    timeout 10 scancel --user root 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$run"
}
trap stop EXIT

ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo fails on a host that has only 127.0.0.1.
chmod 755 "$run"
mkdir "$run/state" "$run/spool"
host=$(hostname -s)
cat >"$run/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
NodeName=$host NodeAddr=127.0.0.1 CPUs=16 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES State=UP
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny

SlurmUser=root
AuthInfo=socket=$run/munge.sock
StateSaveLocation=$run/state
SlurmdSpoolDir=$run/spool
SlurmctldPidFile=$run/slurmctld.pid
SlurmdPidFile=$run/slurmd.pid

# No cgroups, accounting, MPI or mail.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true

# The node claims more than the machine may have, jobs start at once, and their records outlast the tests.
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
MinJobAge=1800
CONF
mount --bind "$run" /etc/slurm # A job's inner srun does not inherit SLURM_CONF.

await() {
    for _ in $(seq 150); do
        eval "$1" && return
        sleep 0.2
    done
    echo "Slurm did not start:" >&2
    tail -n 20 "$run"/*.log >&2
    exit 1
}

mungekey --create --keyfile "$run/munge.key"
munged --foreground --force --key-file "$run/munge.key" --socket "$run/munge.sock" \
    --pid-file "$run/munged.pid" --seed-file "$run/munged.seed" &>"$run/munged.log" &
daemons+=($!)
await '[[ -S $run/munge.sock ]]'
for daemon in slurmctld slurmd; do
    "$daemon" -D &>"$run/$daemon.log" &
    daemons+=($!)
done
await '[[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]'

"$@"
