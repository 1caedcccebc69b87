/* Reading a file's entries into arrays. */
#ifndef TESS_IO_SCHEDULE_FILL_H
#define TESS_IO_SCHEDULE_FILL_H

#include "io/formats/format.h"
#include "io/schedule/schedule.h"

/* Collective. It takes over the sources, whose arrays are ready to be written. `damaged` is as for
 * tess_file_read_run. */
tess_status tess_fill(tess_file *file, tess_entry_source *sources, int64_t count, int64_t *damaged);

#endif
