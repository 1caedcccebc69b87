/* The storage of one POSIX file. It is written under a temporary name, and takes its own only once
 * it is durable. */
#ifndef TESS_IO_STORAGE_POSIX_H
#define TESS_IO_STORAGE_POSIX_H

#include "io/storage/storage.h"

extern const tess_storage_methods tess_posix_storage;

/* The rest is for storages that build on this one. */
typedef struct tess_temporary_file {
  tess_storage storage;
  char *path; /* absolute, like `partial`, so that the process may change its folder meanwhile */
  char *partial;
  int descriptor, uncached;
  bool owned; /* this rank made the file, and it has not been committed */
} tess_temporary_file;

/* On the first rank. Creates the empty file `partial`, and sets `owned` if it may now exist. */
typedef tess_status tess_file_maker(tess_temporary_file *temporary,
                                    const tess_save_options *options);

/* The table's `create`, into the start of a zeroed struct from malloc. */
tess_status tess_posix_create(tess_temporary_file *temporary, const tess_new_file *file,
                              tess_file_maker *make);

/* The table's other members, and the maker that it uses. */
tess_status tess_posix_make(tess_temporary_file *temporary, const tess_save_options *options);
tess_status tess_posix_write(tess_storage *storage, const void *data, tess_flat_range bytes,
                             char *bounce);
tess_status tess_posix_flush(tess_storage *storage);
tess_status tess_posix_commit(tess_storage *storage);
void tess_posix_destroy(tess_storage *storage);

#endif
