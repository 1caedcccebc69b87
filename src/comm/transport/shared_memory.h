/* Reading a neighbour's tiles in place, where a neighbour is another rank of the same node.
 *
 * The owner of a tile in the pool offers it. The reader acquires it, copies or adds straight out of
 * it, and releases it; only then may the owner write or free it. A rank has one offer at a time to
 * each neighbour. Nothing here blocks. */
#ifndef TESS_COMM_TRANSPORT_SHARED_MEMORY_H
#define TESS_COMM_TRANSPORT_SHARED_MEMORY_H

#include "comm/comm.h"

typedef struct tess_shared_memory tess_shared_memory;

/* Collective. NULL on every rank, with a message, if any cannot map its neighbours' memory. `*file`
 * receives the memfd for this rank's pool, or -1 if it is alone on its node. The caller closes the
 * file, after the pool. */
tess_shared_memory *tess_shared_memory_open(tess_comm *comm, int *file);
void tess_shared_memory_close(tess_shared_memory *shared);

/* Whether `rank` is on this node. */
bool tess_shared_memory_reaches(const tess_shared_memory *shared, int rank);

/* The owner's side. `rank` is the reader. */
void tess_shared_memory_offer(tess_shared_memory *shared, int rank, const tess_buffer *buffer,
                              const tess_strided *tile);
bool tess_shared_memory_is_released(tess_shared_memory *shared, int rank);

/* The reader's side. `rank` is the owner. Acquiring returns false until the offer is there. */
bool tess_shared_memory_acquire(tess_shared_memory *shared, int rank, tess_strided *tile);
void tess_shared_memory_release(tess_shared_memory *shared, int rank);

/* Local. Neighbours that wait for this rank fail from now on, as if it had died. What it has
 * offered stays readable. */
void tess_shared_memory_leave(tess_shared_memory *shared);

#endif
