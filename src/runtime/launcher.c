/* What the launcher says of this process, which is known before MPI has started. */
#include "runtime/launcher.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/context.h>

#include "core/memory.h"
#include "core/text.h"

int tess_launcher_rank(void) {
  static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
  for (int i = 0; i < TESS_COUNT(variables); i++) {
    const char *text = getenv(variables[i]);
    if (text) return (int)strtol(text, NULL, 10);
  }
  return 0;
}

/* `count` is the variable that holds the number of processes, and `place` the one that numbers them
 * on each machine. Where scripts export the count themselves, ahead of the launch, `rank` is one
 * that each launched process has too. */
typedef struct launcher {
  const char *name, *count, *place, *rank;
} launcher;

/* Those that are started by others come first, since a process inherits the outer one's variables:
 * srun starts torchrun, and mpirun's daemons. */
static const launcher launchers[] = {
    {"torchrun or its like", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_RANK"},
    {"Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"MVAPICH's mpirun", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"},
    {"a PMI launcher", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"horovodrun", "HOROVOD_SIZE", "HOROVOD_LOCAL_RANK"},
    {"jsrun", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK"},
    {"PALS", "PALS_LOCAL_SIZE", "PALS_LOCAL_RANKID"},
    {"Flux", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", "FLUX_TASK_RANK"},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    {"a launcher for PyTorch", "WORLD_SIZE", "LOCAL_RANK", "RANK"}};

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

/* The one that started this process, or NULL. */
static const launcher *find_launcher(void) {
  for (const launcher *each = launchers; each < launchers + TESS_COUNT(launchers); each++) {
    if (number_in(each->count) < 1 || (each->rank && number_in(each->rank) < 0)) continue;
    return is_in_shell(each) ? NULL : each;
  }
  return NULL;
}

const char *tess_launcher_warn(const tess_isolation *isolation) {
  static char warning[512];
  const launcher *found = *warning ? NULL : find_launcher();
  if (!found || number_in(found->count) == 1) return warning;
  snprintf(warning, sizeof warning,
           "several processes were launched, but each is alone: %s set %s=%ld, and %s. They will "
           "not communicate, and each will save its own part as the whole. %s",
           found->name, found->count, number_in(found->count), isolation->cause, isolation->remedy);
  tess_warn("WARNING: %s", warning);
  return warning;
}

/* srun may be behind another launcher's count, as it is with --mpi=pmi2. */
int tess_launcher_place(int rank_count) {
  const launcher *found = find_launcher();
  if (!found || number_in(found->count) <= rank_count) return -1;
  const long place = number_in(getenv(found->place) ? found->place : "SLURM_LOCALID");
  return place >= 0 && place <= INT_MAX ? (int)place : -1;
}
