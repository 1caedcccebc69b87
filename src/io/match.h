/* Pairing what a state wants with what a file holds. */
#ifndef TESS_IO_MATCH_H
#define TESS_IO_MATCH_H

#include "io/state.h"

/* Local, and alike on every rank. Gives each slot its entry, or NULL if it is not to be read.
 * TESS_ERROR_MISMATCH lists all that does not fit. */
tess_status tess_match(const tess_listing *listing, const tess_slot *slots, int64_t count,
                       const tess_restore_options *options, const tess_entry **entries);

#endif
