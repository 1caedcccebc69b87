/* Reading and verifying the tiles of an open file, whatever its format. All of it is local. */
#ifndef TESS_IO_READING_H
#define TESS_IO_READING_H

#include "io/crew.h"
#include "io/format.h"
#include "io/portion.h"

/* Reads a run and verifies each tile while it is in cache. With `damaged`, a flag for each tile of
 * the file, it reads on past tiles that are wrong, or unreadable and so zeroed, and flags them. */
tess_status tess_file_read_run(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                               int64_t *damaged);

/* The same for lists of portions. One without data is only verified. */
typedef struct tess_reading {
  tess_file *file;
  int64_t *damaged;
  tess_portions lanes[TESS_LANES];
} tess_reading;

/* Gives a crew, whatever the status, which the reading outlives. Its own lane has been offered. */
tess_status tess_reading_start(tess_reading *reading, tess_crew **crew);

#endif
