/* A save as several safetensors files and an index. */
#ifndef TESS_IO_SAVE_SHARDS_H
#define TESS_IO_SAVE_SHARDS_H

#include "io/save.h"

/* Collective. tess_saving_start for any format. A save in the format of an index is also finished,
 * and after its failure none of the files is there. */
tess_status tess_shards_start(tess_saving *saving, tess_entry_source *sources);

#endif
