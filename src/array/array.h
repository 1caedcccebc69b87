/* The global array, as the library sees it. Arrays that these functions return belong to the
 * innermost scope, and are untracked. */
#ifndef TESS_ARRAY_ARRAY_H
#define TESS_ARRAY_ARRAY_H

#include <tessera/array.h>

#include "array/lineage.h"
#include "move/executor.h"
#include "runtime/group.h"

struct tess_array {
  tess_handle handle;
  tess_dtype dtype;
  tess_shape shape;
  const tess_sharding *sharding;

  /* This rank's tile. */
  bool held;
  int64_t origin[TESS_MAX_DIMS];
  tess_layout layout;
  int64_t count;       /* of its elements: 0 unless held, even with no axes */
  tess_buffer *buffer; /* never NULL */
  char *data;

  /* The same on every rank. */
  bool strided; /* some rank's tile may not be contiguous */
  bool wrapped; /* the caller's memory: written in place, and never read in place by a neighbour */
  bool invalid; /* a failed restore has left wrong values in it */
  tess_lineage lineage;
  tess_group *group; /* the ranks that have this handle: see boundary.h */

  tess_move *arriving;    /* the move that is filling it, or NULL */
  struct tess_node *node; /* its place on the tape (a handle), or NULL */
  /* A held copy in another sharding, perhaps still arriving, or NULL. Operations set and take it.
   * A write drops it, and an alias or a view starts without one. */
  tess_array *prefetched;
  tess_array *gathered_from; /* held: the outside array that this operand stands for, or NULL */
  struct tess_provenance *provenance; /* NULL until it is a view, or the base of one */
};
TESS_DEFINE_AUTO(tess_array, tess_drop)

/* Whether a user's arguments make an array: none NULL, one context, and a sharding that fits. */
tess_status tess_array_check_new(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                 const tess_sharding *sharding);

/* Local. Contiguous and uninitialised. The sharding fits the shape. */
tess_array *tess_array_create(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                              const tess_sharding *sharding);

/* Collective, in a call that began with TESS_ENTER_ARRAY on a context that returns faults. If any
 * rank has no memory, all of them then unwind that call, and the context goes on. Elsewhere it is
 * tess_array_create. */
tess_array *tess_array_create_together(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                       const tess_sharding *sharding);

/* Local. The same, for a caller that gives it a buffer and data. */
tess_array *tess_array_without_buffer(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                      const tess_sharding *sharding);

/* Local. The same values, in the same buffer. tess_array_hold's result is outside any scope, and
 * the caller has its one reference. */
tess_array *tess_array_alias(const tess_array *array);
tess_array *tess_array_hold(const tess_array *array);

/* Local. Waits for the move that is filling the array, if there is one. */
void tess_array_arrive(tess_array *array);

/* Local. Whether this rank's tile is contiguous, and can be overwritten without anyone seeing. */
bool tess_array_is_sole_owner(const tess_array *array);

/* Local. Copies this rank's tile over another of the same extents, in any kinds of memory. */
void tess_array_copy_tile(tess_array *target, const tess_array *source);

/* Local. Another array in the same buffer, with this rank's tile at `data` under `strides`. The
 * caller sets `strided` if it may now be. */
tess_array *tess_array_view(const tess_array *array, tess_shape shape,
                            const tess_sharding *sharding, char *data, const int64_t *strides);

/* Local. Every reader of an array's values calls it first. It refuses NULL and an invalid array,
 * and waits for one that is arriving. tess_array_ready also refuses an opaque one. */
tess_status tess_array_await(tess_array *array);
tess_status tess_array_ready(tess_array *array);

/* Collective. Does any pending reduction, and keeps the result in place of the terms. */
void tess_array_finish_reduction(tess_array *array);

/* Local. The array itself if this rank's tile is contiguous, or else a copy. A wrapped array is
 * copied on every rank or on none. */
tess_array *tess_array_contiguous(tess_array *array);

/* Local. Every writer of a user's array calls it first. Gives the array a contiguous buffer that
 * nothing else shares, with its values if `keeps_values`. A wrapped array stays where it is,
 * strides and all. */
void tess_array_own(tess_array *array, bool keeps_values);

/* Local. Makes `array` hold what `value` holds, sharding and buffer, but keep its own node,
 * provenance, lineage and group. */
void tess_array_assign(tess_array *array, const tess_array *value);

/* Collective. A ready array in another sharding that fits it, as a new handle that shares the
 * buffer if nothing has to move. The `_begin` form may return it still arriving. */
tess_array *tess_array_move(tess_array *array, const tess_sharding *sharding);
tess_array *tess_array_move_begin(tess_array *array, const tess_sharding *sharding);

/* Collective. Fills the target's tiles where they lie, from a ready source of its shape and dtype.
 */
void tess_array_move_into(tess_array *target, tess_array *source);

/* Collective. Fills the parts of the target's tiles that a plan, or a grid map, lays over a ready
 * source. Kernels can reach the target's memory, and `tile` is this rank's place and strides in it.
 */
void tess_array_move_by(tess_array *source, const tess_plan *plan, tess_buffer *buffer,
                        tess_strided tile);
void tess_array_move_to_map(tess_array *source, const tess_tile_map *map, tess_buffer *buffer,
                            tess_strided tile);

/* Local. Shardings that last as long as the innermost scope and their argument: of a spec; with no
 * reduction pending; in memory that kernels can reach; and in another kind of memory. */
const tess_sharding *tess_sharding_in_scope(tess_context *ctx, const tess_spec *spec);
const tess_sharding *tess_sharding_reduced(tess_context *ctx, const tess_sharding *sharding);
const tess_sharding *tess_sharding_reachable(tess_context *ctx, const tess_sharding *sharding);
const tess_sharding *tess_sharding_placed(tess_context *ctx, const tess_sharding *sharding,
                                          tess_memory_kind memory_kind);

/* Local. Whether the array can take that sharding with nothing moving between ranks; and the
 * failure for a scope that forbids it otherwise. */
bool tess_array_stays_local(const tess_array *array, const tess_sharding *sharding);
tess_status tess_array_forbid_move(const tess_array *array, const tess_sharding *sharding);

/* Refuses an array whose sharding has no mesh of the user's. */
tess_status tess_array_check_named(const char *operation, const tess_array *array);

/* Local. A contiguous copy in any kind of memory. */
tess_array *tess_array_copy(tess_array *array, tess_memory_kind memory_kind);

/* Local. Overwrites this rank's tile, which is contiguous and the array's own. */
void tess_array_generate(tess_array *array, tess_sequence sequence, double value, uint64_t seed);

/* Local. A box copy between any two kinds of memory. */
void tess_copy_between(tess_device *device, int64_t element_size, const tess_copy *box,
                       tess_space target, tess_space source);

tess_space tess_space_of(const tess_context *ctx, tess_memory_kind memory_kind);

/* Local. The array itself if kernels can reach its memory, or else a copy on the device. */
tess_array *tess_array_reachable(tess_array *array);

/* This rank's tile as it lies, for a user. The host may read pinned memory on return. */
tess_tile tess_array_describe_tile(const tess_array *array);

/* One element in host memory. */
void tess_convert_element(const tess_context *ctx, tess_dtype to, void *result, tess_dtype from,
                          const void *source);

/* This rank's tile, for a kernel and for the executor. */
tess_strided tess_array_strided(const tess_array *array);
tess_move_side tess_array_side(const tess_array *array);

static inline tess_move_block tess_array_block(const tess_array *array) {
  return (tess_move_block){tess_array_strided(array), array->dtype, array->buffer->space,
                           array->buffer};
}

static inline tess_context *tess_context_of(const tess_array *array) {
  return array->handle.context;
}

/* TESS_LAUNCH(ctx, adamw, &update) */
#define TESS_LAUNCH(ctx, kernel, ...) \
  (ctx)->device->kernels->kernel((ctx)->device->compute, __VA_ARGS__)

#endif
