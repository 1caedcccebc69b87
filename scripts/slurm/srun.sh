#!/usr/bin/env bash
# A batch script that runs a program under srun until it is done, across time limits,
# preemptions and dead nodes. Copy it, or override its options on sbatch's command line:
#   sbatch --ntasks=8 srun.sh tessera-gpt --data FILE --steps N --checkpoint-dir DIR
# The program resumes by itself, and exits with 75 once it has saved after a warning.
#
#SBATCH --job-name=tessera
#SBATCH --time=04:00:00
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
# The warning goes to the ranks. Allow for a step and two saves.
#SBATCH --signal=USR1@300
#
# For GPUs, take one # off each of these. --gpus-per-task would hide a rank's peers from NCCL.
##SBATCH --ntasks-per-node=4
##SBATCH --cpus-per-task=4
##SBATCH --gpus-per-node=4
##SBATCH --gpu-bind=none
#
# To carry on without a dead node, take one # off each of these, and give the fewest nodes that do.
##SBATCH --no-kill
##SBATCH --export=ALL,TESSERA_MIN_NODES=2
set -u
: "${1:?give the program and its arguments after the name of this script}"

run=$((${SLURM_RESTART_COUNT:-0} + 1))
echo "$(date +%FT%T) job $SLURM_JOB_ID, run $run, on $SLURM_JOB_NODELIST"

# Under sbatch --export=NONE, a job step would start without this shell's variables.
export SLURM_EXPORT_ENV=ALL
export TESSERA_LOST_PEER_STATUS=${TESSERA_LOST_PEER_STATUS:-69}

# Once the job has gone on without a node, srun must be told which are left.
placement=()

a_node_is_dead() {
  ((SLURM_JOB_NUM_NODES > 1)) &&
    ! timeout --foreground --signal=KILL "${SLURM_WAIT:-30}" \
      srun --overlap --mpi=none "${placement[@]}" true
}

# From here to the end of run_program is all that differs between srun.sh and mpirun.sh.

# Some releases of srun do not inherit --cpus-per-task. Without one, the ranks share all the CPUs.
options=()
cpus=${SRUN_CPUS_PER_TASK:-${SLURM_CPUS_PER_TASK-}}
[[ -z $cpus ]] || options+=(--cpus-per-task="$cpus")
[[ -n ${SLURM_MPI_TYPE-} || $(srun --mpi=list 2>&1) != *pmix_v* ]] || options+=(--mpi=pmix)

# Seconds from one rank's exit to the killing of the rest. A site's KillOnBadExit would kill them
# while they too are exiting with 75.
export SLURM_WAIT=${SLURM_WAIT:-30}

# Sets `status`.
run_program() {
  srun --kill-on-bad-exit=0 "${options[@]}" "${placement[@]}" "$@" &
  launcher=$!

  # srun passes USR1 on, but turns TERM into KILL. A signal also cuts a wait short.
  trap 'waits=1 warned=1; kill -USR1 "$launcher" 2>/dev/null' USR1 TERM
  for ((waits = 1; waits--; )); do
    wait "$launcher"
    status=$?
  done
}

# The number of one element of a job array is also that of the whole array.
job=$SLURM_JOB_ID
[[ ${SLURM_ARRAY_JOB_ID-} != "$job" ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

min_nodes=${TESSERA_MIN_NODES-}
if [[ ! $min_nodes =~ ^([1-9][0-9]{0,8})?$ ]]; then
  echo "TESSERA_MIN_NODES is ${min_nodes@Q}, not a number of nodes from 1 up" >&2
  exit 64
fi

# The nodes in use, and each one's tasks. SLURM writes the counts 2, 2, 2 and 1 as "2(x3),1".
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
declare -A tasks_on
place=0
for group in ${SLURM_TASKS_PER_NODE//,/ }; do
  [[ $group =~ ^([0-9]+)(\(x([0-9]+)\))?$ ]]
  for node in "${nodes[@]:place:${BASH_REMATCH[3]:-1}}"; do tasks_on[$node]=${BASH_REMATCH[1]}; done
  ((place += ${BASH_REMATCH[3]:-1}))
done

joined() { local IFS=, && echo "$*"; }

# Starts a task on each node of --nodelist, whatever else is running there.
beside=(env -u SLURM_GPUS srun --overlap --mpi=none --ntasks-per-node=1)

# Prints those of the given nodes that can start a task. They are tried in up to 64 groups at once,
# and a group that fails is split again.
answering() {
  local size=$((($# + 63) / 64)) first group
  for ((first = 1; first <= $#; first += size)); do
    group=("${@:first:size}")
    if timeout --foreground --signal=KILL "${SLURM_WAIT:-30}" "${beside[@]}" --nodes=${#group[@]} \
      --ntasks=${#group[@]} --nodelist="$(joined "${group[@]}")" true >&2; then
      printf '%s\n' "${group[@]}"
    elif ((${#group[@]} > 1)); then
      answering "${group[@]}"
    fi &
  done
  wait
}

# Leaves the dead nodes out of the variables that srun and mpirun read. It fails if too few are left,
# or if SLURM has lost the node of this script.
keep_live_nodes() {
  local live left=() counts=() total=0 node
  live=$'\n'$(answering "${nodes[@]}")$'\n'
  for node in "${nodes[@]}"; do
    [[ $live == *$'\n'"$node"$'\n'* ]] || continue
    left+=("$node") counts+=("${tasks_on[$node]}")
    ((total += counts[-1]))
  done
  [[ ${#left[@]} -ge $min_nodes && $live == *$'\n'"$SLURMD_NODENAME"$'\n'* ]] || return
  nodes=("${left[@]}")
  SLURM_JOB_NODELIST=$(scontrol show hostlist "$(joined "${nodes[@]}")")
  SLURM_TASKS_PER_NODE=$(joined "${counts[@]}")
  export SLURM_NODELIST=$SLURM_JOB_NODELIST SLURM_NTASKS=$total SLURM_NPROCS=$total
  export SLURM_JOB_NUM_NODES=${#nodes[@]} SLURM_NNODES=${#nodes[@]}
  unset SLURM_GPUS
  placement=(--nodelist="$SLURM_JOB_NODELIST")
  # The step that failed holds its CPUs until SLURM gives its dead node up.
  export SLURM_OVERLAP=1
}

# Under --no-kill, a job that loses the node of this script would stay idle until its time limit. So
# a task on another node requeues it then. That task may have lost its output, and so writes none.
guard=
start_guard() {
  [[ -n $min_nodes && ${#nodes[@]} -gt 1 ]] || return
  local other=${nodes[-1]}
  [[ $other != "$SLURMD_NODENAME" ]] || other=${nodes[0]}
  # shellcheck disable=SC2016 # the task's shell expands it
  "${beside[@]}" --no-kill --nodes=1 --ntasks=1 --nodelist="$other" sh -c '
    trap "" USR1
    exec >/dev/null 2>&1
    while sleep "$3"; do
      left=$(squeue -h -j "$1" -o %N) && left=$(scontrol show hostnames "$left") || continue
      echo "$left" | grep -qxF "$2" || scontrol requeue "$1"
    done' guard "$job" "$SLURMD_NODENAME" "${SLURM_WAIT:-30}" &>/dev/null &
  guard=$!
}

# SLURM warns only once, and may have done so while the program was not there to hear it.
has_time_left() {
  local end
  end=$(SLURM_TIME_FORMAT=%s squeue -h -j "$job" -o %e)
  ((!warned)) && [[ ! $end =~ ^[0-9]+$ || $((end - $(date +%s))) -gt 600 ]]
}

# Runs in a row that lost a node are counted in the job's comment, which outlasts a requeue.
read_retries() {
  comment=$(squeue -h -j "$job" -o %k) retries=0
  [[ $comment != "(null)" ]] || comment=
  if [[ $comment =~ \ ?tessera-retries=([0-9]+)$ ]]; then
    retries=${BASH_REMATCH[1]} comment=${comment%"${BASH_REMATCH[0]}"}
  fi
}
set_retries() { scontrol update JobId="$job" Comment="${comment:+$comment }tessera-retries=$1"; }

use_a_retry() {
  set_retries $((retries + 1)) || retries=$((run - 1 + restarts))
  local limit=${TESSERA_MAX_RETRIES:-5}
  echo "$(date +%FT%T) a node or a rank was lost, and $retries of $limit retries are used"
  ((retries < limit)) || exit "$status"
}

# A job that SLURM is already ending, as after scancel, saves too, and must not come back.
exit_if_ending() { [[ $(squeue -h -j "$job" -o %T) != COMPLETING ]] || exit "$status"; }

warned=0
for ((restarts = 0; ; restarts++)); do
  start_guard
  run_program "$@"
  [[ -z $guard ]] || kill "$guard" 2>/dev/null
  guard=
  ((status != 0)) || exit 0
  read_retries
  ((status != 75 || retries == 0)) || set_retries 0
  exit_if_ending
  ((status != 75)) || break

  node_count=${#nodes[@]} carries_on=0
  [[ -n $min_nodes ]] && has_time_left && keep_live_nodes && carries_on=1
  # Carrying on with fewer nodes uses no retry, since it cannot go on for ever.
  if ((${#nodes[@]} == node_count)); then
    # A dead node need not give the status of a lost peer: MPI or the launcher may notice it first.
    ((status == TESSERA_LOST_PEER_STATUS)) || a_node_is_dead || exit "$status"
    exit_if_ending
    use_a_retry
  fi
  exit_if_ending
  ((carries_on && !warned)) || break
  echo "$(date +%FT%T) carrying on with $SLURM_NTASKS tasks on $SLURM_JOB_NODELIST"
done

echo "$(date +%FT%T) requeueing"
trap '' TERM
# If SLURM marks a node down just now, it starts the next run without delay, and then fails the job
# for having started in the second in which this run was ended.
scontrol requeue "$job" && sleep 2
exit "$status"
