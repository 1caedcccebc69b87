/* Reading a file's entries into arrays. */
#ifndef TESS_IO_FILL_H
#define TESS_IO_FILL_H

#include "io/format.h"
#include "io/transfer.h"

/* Collective. It takes over the parcels, whose arrays are ready to be written. `damaged` is as for
 * tess_file_read_run. */
tess_status tess_fill(tess_file *file, tess_parcel *parcels, int64_t count, int64_t *damaged);

#endif
