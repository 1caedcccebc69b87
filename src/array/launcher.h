/* Noticing that a launcher and MPI disagree about the job. */
#ifndef TESS_ARRAY_LAUNCHER_H
#define TESS_ARRAY_LAUNCHER_H

#include <stdbool.h>

enum { TESS_LAUNCH_WARNING_BYTES = 512 };

/* For a process that is alone in MPI_COMM_WORLD: whether its launcher says that it is one of
 * several. If so, it writes what is wrong and what to do. */
bool tess_launcher_started_others(char warning[TESS_LAUNCH_WARNING_BYTES]);

#endif
