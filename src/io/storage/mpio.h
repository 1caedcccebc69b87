/* The `mpio` engine: a save's rounds, written by collective parallel HDF5. */
#ifndef TESS_IO_STORAGE_MPIO_H
#define TESS_IO_STORAGE_MPIO_H

#include "io/formats/format.h"
#include "io/schedule/schedule.h"
#include "io/storage/temporary_file.h"

typedef struct tess_mpio tess_mpio;

/* All three are collective. The temporary file is open on every rank, and the first has the
 * layout's head. A failed write is kept for the close, which frees the engine and gives this rank's
 * status. */
tess_status tess_mpio_open(tess_comm *comm, const tess_temporary_file *temporary,
                           const tess_file_layout *layout, const tess_save_options *options,
                           tess_mpio **opened);
void tess_mpio_write(tess_mpio *mpio, const tess_schedule *schedule, int64_t index);
tess_status tess_mpio_close(tess_mpio *mpio);

/* Local. MPI-IO has been known to lose data without a word, so this rank reads its chunks back. */
tess_status tess_mpio_confirm(const tess_temporary_file *temporary, const tess_schedule *schedule,
                              const uint64_t *checks);

#endif
