/* The other ranks that a plan has this one trade with. */
#ifndef TESS_MOVE_PEERS_H
#define TESS_MOVE_PEERS_H

#include "shard/plan.h"

/* Whether two plans of `rank` have one in common. `marks` has a flag for each rank, and all are
 * false before and after. */
bool tess_peers_overlap(const tess_plan *a, const tess_plan *b, int rank, bool *marks);

#endif
