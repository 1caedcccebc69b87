/* Reading a file's entries into memory. */
#ifndef TESS_IO_SCHEDULE_FILL_H
#define TESS_IO_SCHEDULE_FILL_H

#include "io/formats/format.h"
#include "io/schedule/shuffle.h"

/* Collective. It takes over the sources, which are ready to be written. `damaged` is as for
 * tess_file_read_run, and `kept` as in tess_shuffle_options. */
tess_status tess_fill(tess_file *file, tess_entry_source *sources, int64_t count, int64_t *damaged,
                      tess_schedule **kept);

#endif
