/* Reading the tiles of an open file, whatever its format. All of it is local. */
#ifndef TESS_IO_FILE_H
#define TESS_IO_FILE_H

#include "io/format.h"

/* Reads a run and verifies each tile while it is in cache. With `damaged`, a flag for each tile of
 * the file, it reads on past tiles that are wrong, or unreadable and so zeroed, and flags them. */
tess_status tess_file_read_run(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                               int64_t *damaged);

/* Has the system fetch a run that will soon be read. */
void tess_file_expect(const tess_file *file, const tess_entry *entry, tess_run run);

#endif
