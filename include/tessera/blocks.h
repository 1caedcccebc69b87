/* Blocks: boxes of global arrays that lie in the caller's own memory. A state of them is saved and
 * restored as any other, and a transfer moves it from one distribution to another. */
#ifndef TESSERA_BLOCKS_H
#define TESSERA_BLOCKS_H

#include <tessera/checkpoint.h>

typedef struct tess_block {
  size_t size;
  tess_dtype dtype;
  tess_shape global_shape;       /* of the whole array */
  tess_shape shape;              /* of the block, with as many axes; it may be empty */
  int64_t origin[TESS_MAX_DIMS]; /* the global index of its first element */
  void *data;                    /* that element */
  const int64_t *strides;        /* in elements, and of either sign; row-major by default */
  int64_t on_device;             /* `data` is GPU memory, ordered on the context's stream */
} tess_block;

/* Local. Adds a block to the array of that name. A rank may add any number, or none, and need not
 * know the names that others add. The values are not copied, so the memory must outlive the state
 * and its transfers.
 *
 * The next collective call on the state checks the blocks of all ranks. Those of one name must have
 * one dtype and one global shape, and must cover that shape. Two may overlap only if they are the
 * same box, and are then replicas: any one of them is read, and all of them are written. */
TESS_API tess_status tess_state_add_block(tess_state *state, const char *name,
                                          const tess_block *block);

/* A planned copy of many arrays, each from one distribution to another. */
typedef struct tess_transfer tess_transfer;

typedef struct tess_transfer_options {
  size_t size;
  int64_t exact; /* what the source holds and the target does not name is a mismatch too */
  int64_t cast;  /* arrays of another dtype are converted, as tess_cast does */
} tess_transfer_options;

/* Collective. Plans to fill each array of `target` from the one of that name in `source`. Either
 * may be blocks or a Tessera array, and a rank may have nothing on either side. Names, shapes or
 * dtypes that do not match give TESS_ERROR_MISMATCH. Source and target must not share any of the
 * caller's memory. The transfer belongs to the innermost scope. It keeps the Tessera arrays alive,
 * and does not see what is added to the states later. */
TESS_API tess_transfer *tess_transfer_create(tess_state *source, tess_state *target,
                                             const tess_transfer_options *options);

/* Collective. Copies the values as they are now. On return the caller may read and write its host
 * blocks. Work on device blocks is ordered on the context's stream. */
TESS_API tess_status tess_transfer_run(tess_transfer *transfer);

#endif
