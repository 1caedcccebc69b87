/* Warnings for a state that holds a view where its base was meant. Both calls are collective. */
#ifndef TESS_IO_STATE_VIEWS_H
#define TESS_IO_STATE_VIEWS_H

#include "io/state/state.h"

/* Names, once each, the members whose bases have changed since they were made. */
void tess_views_warn_of_save(tess_state *state, const char *path);

/* Names the members, of those that have an entry, whose bases are parameters or wrapped memory.
 * Any other base may be a temporary, so its warning waits until it is read again. */
void tess_views_warn_of_restore(const tess_state *state, const tess_slot *slots,
                                const tess_entry *const *entries, int64_t count, const char *path);

#endif
