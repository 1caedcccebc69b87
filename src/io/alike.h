/* Finding out that the ranks were given different things, before that can hang them or tear a file.
 */
#ifndef TESS_IO_ALIKE_H
#define TESS_IO_ALIKE_H

#include "comm/comm.h"

/* Collective. Whether every rank gave the same word. */
static inline bool tess_alike(tess_comm *comm, uint64_t word) {
  int64_t least[] = {(int64_t)word, (int64_t)~word};
  tess_comm_all_reduce(comm, least, TESS_COUNT(least), TESS_MIN);
  return least[0] == ~least[1];
}

#endif
