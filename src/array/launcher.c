/* What the launcher says of this process, which is known before MPI has started. */
#include "array/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/context.h>

#include "core/memory.h"

int tess_launcher_rank(void) {
  static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
  for (int i = 0; i < TESS_COUNT(variables); i++) {
    const char *text = getenv(variables[i]);
    if (text) return (int)strtol(text, NULL, 10);
  }
  return 0;
}

/* `count` is the variable that holds the number of processes. Where scripts export it themselves,
 * ahead of the launch, `rank` is one that each launched process has too. */
typedef struct launcher {
  const char *name, *count, *rank;
} launcher;

/* Those that are started by others come first, since a process inherits the outer one's variables:
 * srun starts torchrun, and mpirun's daemons. */
static const launcher launchers[] = {{"torchrun or its like", "WORLD_SIZE", "LOCAL_RANK"},
                                     {"Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE"},
                                     {"MVAPICH's mpirun", "MV2_COMM_WORLD_SIZE"},
                                     {"a PMI launcher", "PMI_SIZE"},
                                     {"horovodrun", "HOROVOD_SIZE"},
                                     {"jsrun", "JSM_NAMESPACE_SIZE"},
                                     {"PALS", "PALS_LOCAL_SIZE"},
                                     {"Flux", "FLUX_JOB_SIZE", "FLUX_TASK_RANK"},
                                     {"srun", "SLURM_STEP_NUM_TASKS"},
                                     {"a launcher for PyTorch", "WORLD_SIZE", "RANK"}};

static long number_in(const char *variable) {
  const char *text = getenv(variable);
  return text && *text ? strtol(text, NULL, 10) : -1;
}

/* The variables reach shells too, whose plain commands are meant to run alone: that of
 * `srun --pty`, and a batch script that exports PyTorch's variables from its own, as rank 0. */
static bool is_in_shell(const launcher *found) {
  if (strcmp(found->name, "srun") == 0) return getenv("SLURM_PTY_PORT") != NULL;
  const bool in_batch_step = getenv("SLURM_JOB_ID") && !getenv("SLURM_STEP_NUM_TASKS");
  const bool from_torchrun = getenv("LOCAL_WORLD_SIZE") || getenv("TORCHELASTIC_RUN_ID");
  return strcmp(found->count, "WORLD_SIZE") == 0 && number_in(found->rank) == 0 && in_batch_step &&
         !from_torchrun;
}

bool tess_launcher_started_others(char warning[TESS_LAUNCH_WARNING_BYTES]) {
  for (const launcher *each = launchers; each < launchers + TESS_COUNT(launchers); each++) {
    const long count = number_in(each->count);
    if (count < 1 || (each->rank && number_in(each->rank) < 0)) continue;
    if (count == 1 || is_in_shell(each)) return false;
    snprintf(warning, TESS_LAUNCH_WARNING_BYTES,
             "several processes were launched, but each is alone: %s set %s=%ld, and MPI sees "
             "rank 0 of 1. They will not communicate, and each will save its own part as the "
             "whole. Use this MPI's own mpirun, or srun --mpi=pmix",
             each->name, each->count, count);
    return true;
  }
  return false;
}
