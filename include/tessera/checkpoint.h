/* Checkpoints: named global arrays in one HDF5 file, restored on any number of ranks. */
#ifndef TESSERA_CHECKPOINT_H
#define TESSERA_CHECKPOINT_H

#include <tessera/core.h>

/* A set of named arrays and values. It keeps its arrays alive. */
typedef struct tess_state tess_state;

/* Local, but alike on every rank. The state belongs to the innermost scope. */
TESS_API tess_state *tess_state_create(tess_context *ctx);

/* Local, but alike on every rank. A "/" in the name makes a group in the file. */
TESS_API tess_status tess_state_add(tess_state *state, const char *name, tess_array *array);

/* Local, but alike on every rank. A save reads the variable and a restore writes it, so it must
 * outlive the state. It is the same on every rank. */
TESS_API tess_status tess_state_add_integer(tess_state *state, const char *name, int64_t *value);
TESS_API tess_status tess_state_add_real(tess_state *state, const char *name, double *value);

typedef struct tess_save_options {
  size_t size;
  int64_t step;
} tess_save_options;

typedef struct tess_restore_options {
  size_t size;
  int64_t *step; /* receives the step that was saved */
} tess_restore_options;

/* Collective. When it returns TESS_OK the file is durable. Otherwise `path` is as it was. */
TESS_API tess_status tess_save(tess_state *state, const char *path,
                               const tess_save_options *options);

/* Collective. Fills the state's arrays in place, in their own shardings, and verifies them. */
TESS_API tess_status tess_restore(tess_state *state, const char *path,
                                  const tess_restore_options *options);

/* Collective. One array of a file. The result belongs to the innermost scope. */
TESS_API tess_array *tess_load(tess_context *ctx, const char *path, const char *name,
                               const tess_sharding *sharding);

#endif
