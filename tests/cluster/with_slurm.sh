#!/usr/bin/env bash
# with_slurm.sh PYTHON ARGUMENT...
# Runs that Python beside a Slurm of three nodes, which it starts and stops. Needs root, and Debian's
# slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail

# In namespaces of its own, nothing listens outside them, and no mount below is seen by the rest of the machine.
if [[ -z ${DATAKILN_IN_NAMESPACE:-} ]]; then
    DATAKILN_IN_NAMESPACE=1 exec unshare --net --mount --propagation private bash "$0" "$@"
fi

run=$(mktemp -d --tmpdir=/tmp)
daemons=()
stop() {
    timeout 10 scancel --user nobody 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf --one-file-system "$run"
}
trap stop EXIT
chmod 755 "$run"
mkdir -m 755 "$run/state" "$run/spool"

# Jobs are submitted as `nobody`, who must be able to read this checkout and that Python.
"$1" "$(dirname "$0")/reveal.py" "$PWD"
cd "$PWD"

ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo fails on a host that has only 127.0.0.1.
host=$(hostname -s)
cat >"$run/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
NodeName=DEFAULT CPUs=16 RealMemory=16000
NodeName=n1 NodeHostname=$host NodeAddr=127.0.0.1 Port=17001
NodeName=n2 NodeHostname=$host NodeAddr=127.0.0.1 Port=17002
NodeName=n3 NodeHostname=$host NodeAddr=127.0.0.1 Port=17003

# The tests run side by side, and n3 is failed by one of them, so the others keep off it.
PartitionName=main Nodes=n1,n2 Default=YES
PartitionName=spread Nodes=ALL OverSubscribe=EXCLUSIVE
PartitionName=closed Nodes=n1,n2 State=DOWN

SlurmUser=root
# A job whose node failed starts again once its credential has expired, by default after two minutes.
AuthInfo=socket=$run/munge.sock,cred_expire=10
StateSaveLocation=$run/state
SlurmdSpoolDir=$run/spool/%n
SlurmctldPidFile=$run/slurmctld.pid
SlurmdPidFile=$run/slurmd-%n.pid

# No cgroups, accounting, MPI or mail.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true

# The nodes claim more than the machine may have, jobs start at once, and their records outlast the tests.
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=0
MinJobAge=1800
CONF
chmod 644 "$run/slurm.conf"
mount --bind "$run" /etc/slurm # A job's inner srun does not inherit SLURM_CONF.

start() {
    "${@:2}" &>"$run/$1.log" &
    daemons+=($!)
}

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
start munged munged --foreground --force --key-file "$run/munge.key" --socket "$run/munge.sock" \
    --pid-file "$run/munged.pid" --seed-file "$run/munged.seed"
await '[[ -S $run/munge.sock ]]'
start slurmctld slurmctld -D
for node in n1 n2 n3; do
    mkdir -m 755 "$run/spool/$node"
    start "$node" slurmd -D -N "$node"
done
await '[[ $(sinfo --noheader --partition spread --format "%D %t" 2>/dev/null) == "3 idle" ]]'

"$@"
