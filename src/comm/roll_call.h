/* Finding out who a wait is for. A rank whose deadline has passed calls the roll, and every rank
 * that is waiting too answers with what it waits for. Those that stay silent have not arrived. */
#ifndef TESS_COMM_ROLL_CALL_H
#define TESS_COMM_ROLL_CALL_H

#include "comm/comm.h"

/* One wait's deadline. It begins as zeros but for `what`. */
typedef struct tess_watch {
  const char *what;
  double looked, waited; /* when it last read the clock, and the seconds that count */
  bool answered;         /* another rank has called the roll, and is about to end the job */
} tess_watch;

/* For a wait to call again and again. It answers roll calls, and ends the job past the timeout. */
void tess_watch_keep(tess_comm *comm, tess_watch *watch);

#endif
