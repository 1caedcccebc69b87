/* A state's entries of bytes. Each is a block of u8 that covers one axis, and that is pointed at
 * the right memory and given its length just before a save or a restore unites the blocks. */
#ifndef TESS_IO_STATE_BYTES_H
#define TESS_IO_STATE_BYTES_H

#include "io/state/blocks.h"

/* Local, before a save. Points each block at what its variable holds now. */
tess_status tess_bytes_read_variables(tess_state *state);

/* Collective, with the same status on every rank. Refuses a name whose holders' bytes differ. */
tess_status tess_bytes_check_replicas(tess_comm *comm, const tess_block_entries *entries);

/* Local, before a restore. Points the block at new memory of that length. */
tess_status tess_bytes_make_room(tess_state *state, tess_local_blocks *local, int64_t length);

/* Local, after it. The first gives that memory to the variable of that name, if this rank has one.
 * The second frees what has not been given, and takes the state's address so as to be a cleanup. */
void tess_bytes_assign(tess_state *state, const char *name);
void tess_bytes_discard(tess_state *const *state);

#endif
