/* Keeping a forked child from writing to the memory that its parent shares with other ranks. */
#ifndef TESS_DEVICE_FORKS_H
#define TESS_DEVICE_FORKS_H

#include "device/pool.h"

/* In a child, this shared mapping of `file` becomes a private one. Nothing is copied until the
 * child writes, so in the pages that it has not written it goes on seeing its parent's writes. */
void tess_forks_protect(const tess_segment *segment, int file);

/* Before a segment is unmapped. One that was never protected passes by. */
void tess_forks_forget(const tess_segment *segment);

/* Whether this process was forked from one that had such mappings. */
bool tess_is_forked_child(void);

#endif
