/* What the launcher's variables say of the job, where that may be more than the context's ranks. */
#ifndef TESS_RUNTIME_LAUNCHER_H
#define TESS_RUNTIME_LAUNCHER_H

/* Why a process is alone, and what would join it to others. */
typedef struct tess_isolation {
  const char *cause, *remedy;
} tess_isolation;

/* For a process that is alone: "", or a warning if its launcher says that it is one of several. The
 * first call prints it. */
const char *tess_launcher_warn(const tess_isolation *isolation);

/* If the launcher started more than `rank_count` processes: this one's number among those on its
 * machine. Otherwise -1. */
int tess_launcher_place(int rank_count);

#endif
