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

# Some releases of srun do not inherit --cpus-per-task. Without one, the ranks share all the CPUs.
options=()
cpus=${SRUN_CPUS_PER_TASK:-${SLURM_CPUS_PER_TASK-}}
[[ -z $cpus ]] || options+=(--cpus-per-task="$cpus")
[[ -n ${SLURM_MPI_TYPE-} || $(srun --mpi=list 2>&1) != *pmix_v* ]] || options+=(--mpi=pmix)

# Seconds from one rank's exit to the killing of the rest. A site's KillOnBadExit would kill them
# while they too are exiting with 75.
export SLURM_WAIT=${SLURM_WAIT:-30}
srun --kill-on-bad-exit=0 "${options[@]}" "$@" &
launcher=$!

# srun passes USR1 on, but turns TERM into KILL. A signal also cuts a wait short.
trap 'waits=1; kill -USR1 "$launcher" 2>/dev/null' USR1 TERM
for ((waits = 1; waits--; )); do
  wait "$launcher"
  status=$?
done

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
