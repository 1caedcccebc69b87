/* A save as several safetensors files and an index. */
#ifndef TESS_IO_SHARDS_H
#define TESS_IO_SHARDS_H

#include "io/saving.h"

/* Collective. In place of tess_saving_start and tess_saving_finish, for a save in the format of an
 * index. Takes over the sources, and sets `ended`. After a failure none of the files is there. */
tess_status tess_shards_save(tess_saving *whole, tess_entry_source *sources);

/* Local. Warns if `path` is one of NAME.safetensors and NAME.safetensors.index.json, and the other
 * is there too. */
void tess_shards_warn_of_rival(const char *path);

#endif
