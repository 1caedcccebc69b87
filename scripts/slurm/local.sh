#!/usr/bin/env bash
# Runs a command beside a private one-node SLURM on loopback, to rehearse a batch script.
#   scripts/slurm/local.sh COMMAND [ARGUMENT...]
# It needs Debian's slurmctld, slurmd, slurm-client, munge and libpmix-dev, and no root. It exits
# with the command's status, or with 77 if SLURM cannot start here.
set -euo pipefail
: "${1:?usage: ${0##*/} COMMAND [ARGUMENT...]}"
PATH=$PATH:/usr/sbin

cannot_start() {
  echo "${0##*/}: SLURM cannot start here: $*" >&2
  exit 77
}

for program in munged slurmctld slurmd sbatch python3; do
  command -v "$program" >/dev/null || cannot_start "$program is not installed"
done

# Nothing of a real cluster's may steer the commands.
unset "${!SLURM@}" "${!SBATCH_@}" "${!SRUN_@}" "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SINFO_@}"
# Not under TMPDIR: the paths of sockets must be short, and slurm.conf cannot quote them.
folder=$(mktemp -d /tmp/tessera-slurm.XXXXXX)
export SLURM_CONF=$folder/slurm.conf
daemons=()
ready=0

# retry SECONDS COMMAND...
retry() {
  local end=$((SECONDS + $1))
  until "${@:2}"; do
    ((SECONDS < end)) || return 1
    sleep 0.2
  done
}

has_no_jobs() { [[ -z $(squeue --noheader) ]]; }

stop() {
  set +e
  if ((ready)); then
    scancel --user="$(id -un)"
    retry 60 has_no_jobs
  fi
  for daemon in "${daemons[@]}"; do
    kill "$daemon" 2>/dev/null
    wait "$daemon"
  done
  rm -rf "$folder"
}
trap stop EXIT

# The last to start is the first to stop.
start() {
  "$@" >"$folder/$1.log" 2>&1 </dev/null &
  daemons=("$!" "${daemons[@]}")
}

# await WHAT COMMAND...
await() {
  retry 60 has_come_or_died "${@:2}" && "${@:2}" && return
  tail -n 5 "$folder"/*.log >&2
  cannot_start "$1 did not come up"
}
are_alive() { for daemon in "${daemons[@]}"; do kill -0 "$daemon" 2>/dev/null || return; done; }
has_come_or_died() { ! are_alive || "$@"; }
node_is_idle() { are_alive && [[ $(sinfo --noheader --partition=main --format=%T 2>/dev/null) == idle ]]; }

# SLURM listens at the address of the host's name.
read -r address _ < <(getent ahostsv4 "$HOSTNAME") || true
[[ $address == 127.* ]] || cannot_start "the name $HOSTNAME does not stand for a loopback address"
read -r controller_port node_port < <(python3 -c '
import socket, sys
pair = [socket.create_server((sys.argv[1], 0)) for _ in range(2)]
print(*(listener.getsockname()[1] for listener in pair))' "$address")

mkdir "$folder"/{state,spool}
cat >"$SLURM_CONF" <<END
ClusterName=local
SlurmctldHost=localhost($address)
SlurmctldPort=$controller_port
SlurmdPort=$node_port
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
# A requeued job waits for its credential to expire.
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=$address CPUs=4
PartitionName=main Nodes=localhost Default=YES
PartitionName=urgent Nodes=localhost PriorityTier=2
END

(umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
start munged --foreground --force --socket="$folder/munge.socket" --key-file="$folder/munge.key" \
  --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed"
await munged test -S "$folder/munge.socket"
start slurmctld -D
start slurmd -D -N localhost
await "the node" node_is_idle
ready=1
[[ $(srun --mpi=list 2>&1) == *pmix_v* ]] || cannot_start "it finds no PMIx"

"$@"
