#!/usr/bin/env bash
# A batch script that runs a program under mpirun until it is done, across time limits and
# preemptions. Copy it, or override its options on sbatch's command line:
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

export TESSERA_THREADS=${TESSERA_THREADS:-${SLURM_CPUS_PER_TASK:-1}}
# After a TERM, mpirun would leave the ranks two seconds to save. They do not inherit the block.
env --block-signal=TERM mpirun --bind-to none "$@" &
launcher=$!

# mpirun passes USR1 on. A signal also cuts a wait short.
trap 'waits=1; kill -USR1 "$launcher" 2>/dev/null' USR1 TERM
for ((waits = 1; waits--; )); do
  wait "$launcher"
  status=$?
done

# A job that SLURM is already ending, as after scancel, saves too, and must not come back.
if ((status == 75)) && [[ $(squeue -h -j "$SLURM_JOB_ID" -o %T) != COMPLETING ]]; then
  echo "$(date +%FT%T) requeueing"
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
