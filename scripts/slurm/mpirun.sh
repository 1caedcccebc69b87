#!/usr/bin/env bash
# A batch script that runs a program under mpirun until it is done, across time limits,
# preemptions and dead nodes. Copy it, or override its options on sbatch's command line:
#   sbatch --ntasks=8 mpirun.sh tessera-gpt --data FILE --steps N --checkpoint-dir DIR
# The program resumes by itself, and exits with 75 once it has saved after a warning.
#
#SBATCH --job-name=tessera
#SBATCH --time=04:00:00
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
# The warning goes to this shell, since the ranks are no job step. Allow for a step and two saves.
#SBATCH --signal=B:USR1@300
#
# For GPUs, take one # off each of these.
##SBATCH --ntasks-per-node=4
##SBATCH --cpus-per-task=4
##SBATCH --gpus-per-node=4
set -u
: "${1:?give the program and its arguments after the name of this script}"

run=$((${SLURM_RESTART_COUNT:-0} + 1))
echo "$(date +%FT%T) job $SLURM_JOB_ID, run $run, on $SLURM_JOB_NODELIST"

# Under sbatch --export=NONE, a job step would start without this shell's variables.
export SLURM_EXPORT_ENV=ALL
export TESSERA_LOST_PEER_STATUS=${TESSERA_LOST_PEER_STATUS:-69}

a_node_is_dead() {
  ((SLURM_JOB_NUM_NODES > 1)) &&
    ! timeout --foreground --signal=KILL "${SLURM_WAIT:-30}" srun --overlap --mpi=none true
}

# Without --cpus-per-task, the ranks share all the CPUs.
[[ -z ${SLURM_CPUS_PER_TASK-} ]] || export TESSERA_THREADS=${TESSERA_THREADS:-$SLURM_CPUS_PER_TASK}
# mpirun starts one task on each other node, which this would confine to one rank's CPUs.
unset SRUN_CPUS_PER_TASK
# After a TERM, mpirun would leave the ranks two seconds to save. They do not inherit the block.
env --block-signal=TERM mpirun --bind-to none "$@" &
launcher=$!

# mpirun never returns while a node is frozen, even after the ranks on this one have given up.
has_ranks_here() { (($(pgrep -c -P "$launcher") > $(pgrep -c -P "$launcher" -x srun))); }
end_launcher_if_stuck() {
  until has_ranks_here; do sleep 1; done
  while has_ranks_here; do sleep 2; done
  for ((pause = 2; ; pause *= 2)); do
    sleep "$pause"
    ! a_node_is_dead || break
  done
  kill -KILL "$launcher"
}
end_launcher_if_stuck &
watcher=$!

# mpirun passes USR1 on. A signal also cuts a wait short.
trap 'waits=1; kill -USR1 "$launcher" 2>/dev/null' USR1 TERM
for ((waits = 1; waits--; )); do
  wait "$launcher"
  status=$?
done
kill "$watcher" 2>/dev/null
! wait "$watcher" 2>/dev/null || status=$TESSERA_LOST_PEER_STATUS

((status != 0)) || exit 0

# The number of one element of a job array is also that of the whole array.
job=$SLURM_JOB_ID
[[ ${SLURM_ARRAY_JOB_ID-} != "$job" ]] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

# Runs in a row that lost a node are counted in the job's comment, which outlasts a requeue.
comment=$(squeue -h -j "$job" -o %k) retries=0
[[ $comment != "(null)" ]] || comment=
if [[ $comment =~ \ ?tessera-retries=([0-9]+)$ ]]; then
  retries=${BASH_REMATCH[1]} comment=${comment%"${BASH_REMATCH[0]}"}
fi
set_retries() { scontrol update JobId="$job" Comment="${comment:+$comment }tessera-retries=$1"; }

((status != 75 || retries == 0)) || set_retries 0

# A job that SLURM is already ending, as after scancel, saves too, and must not come back.
exit_if_ending() { [[ $(squeue -h -j "$job" -o %T) != COMPLETING ]] || exit "$status"; }
exit_if_ending

if ((status != 75)); then
  # A dead node need not give the status of a lost peer: MPI or the launcher may notice it first.
  ((status == TESSERA_LOST_PEER_STATUS)) || a_node_is_dead || exit "$status"
  exit_if_ending
  set_retries $((retries + 1)) || retries=$((run - 1))
  limit=${TESSERA_MAX_RETRIES:-5}
  echo "$(date +%FT%T) a node or a rank was lost, and $retries of $limit retries are used"
  ((retries < limit)) || exit "$status"
fi

echo "$(date +%FT%T) requeueing"
trap '' TERM
# If SLURM marks a node down just now, it starts the next run without delay, and then fails the job
# for having started in the second in which this run was ended.
scontrol requeue "$job" && sleep 2
exit "$status"
