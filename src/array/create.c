/* New arrays: generated, copied from the host, or built from each rank's own tile. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "array/array.h"
#include "array/boundary.h"
#include "array/check.h"
#include "core/dtype.h"
#include "core/options.h"
#include "core/shape.h"
#include "device/staging.h"

void tess_array_generate(tess_array *array, tess_sequence sequence, double value, uint64_t seed) {
  tess_drop(TESS_TAKE(array->prefetched));
  if (array->count == 0) return;
  const tess_layout whole = tess_layout_row_major(array->shape);
  tess_generate call = {.sequence = sequence,
                        .dtype = array->dtype,
                        .shape = array->layout.shape,
                        .result = array->data,
                        .first = tess_layout_offset(&whole, array->origin),
                        .value = value,
                        .seed = seed};
  memcpy(call.index_strides, whole.strides, sizeof call.index_strides);
  TESS_LAUNCH(tess_context_of(array), generate, &call);
}

/* Values are made plain, and where kernels can write them. */
static tess_array *create_plain(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                const tess_sharding *sharding) {
  const tess_sharding *plain = tess_sharding_reachable(ctx, tess_sharding_reduced(ctx, sharding));
  return tess_array_create_together(ctx, dtype, shape, plain);
}

static tess_array *deliver(tess_array *plain, const tess_sharding *sharding) {
  if (plain->sharding == sharding) return plain;
  tess_array *result = sharding->spec.partial ? tess_array_move(plain, sharding)
                                              : tess_array_copy(plain, sharding->spec.memory_kind);
  result->lineage = plain->lineage;
  return result;
}

/* The shape and values of an opaque array are each rank's own, and may be wrong on one alone. */
static tess_status agree_if_opaque(tess_context *ctx, const tess_sharding *sharding,
                                   tess_status mine) {
  const bool is_own = sharding && sharding->form == TESS_FORM_OPAQUE && ctx && ctx->comm;
  if (!is_own) return mine;
  TESS_ENTER_AS(ctx, "making an opaque array");
  return tess_comm_agree(ctx->comm, mine);
}

typedef struct recipe {
  const char *operation;
  tess_sequence sequence;
  double value;
  uint64_t seed;
} recipe;

static tess_array *generate(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                            const tess_sharding *sharding, recipe how) {
  TESS_TRY_HANDLE(
      agree_if_opaque(ctx, sharding, tess_array_check_new(ctx, dtype, shape, sharding)));
  if (how.sequence >= TESS_SEQUENCE_UNIFORM && !tess_dtype_is_float(dtype)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "%s makes floats, not %s%s", how.operation,
                       tess_dtype_name(dtype),
                       tess_dtype_is_storage(dtype) ? ", which is only for storage" : "");
  }
  if (how.sequence != TESS_SEQUENCE_CONSTANT && sharding->form == TESS_FORM_OPAQUE) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "%s needs a global index, and an opaque array has none",
                       how.operation);
  }
  TESS_ENTER_ARRAY(ctx, how.operation);
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, .dtype = dtype, .shape = &shape, .sharding = sharding,
                                  .seed = how.sequence >= TESS_SEQUENCE_UNIFORM ? &how.seed : NULL,
                                  .number = how.value != 0 ? &how.value : NULL));
  const tess_sharding *effective = tess_sharding_effective(sharding);
  tess_array *plain = create_plain(ctx, dtype, shape, effective);
  tess_lineage_infer(plain, sharding);
  if (how.sequence >= TESS_SEQUENCE_UNIFORM) {
    tess_array_draw(plain, how.sequence, how.seed);
  } else {
    tess_array_generate(plain, how.sequence, how.value, how.seed);
  }
  return TESS_YIELD(deliver(plain, effective));
}

tess_array *tess_zeros(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                       const tess_sharding *sharding) {
  return generate(ctx, dtype, shape, sharding, (recipe){__func__, TESS_SEQUENCE_CONSTANT});
}

tess_array *tess_full(tess_context *ctx, tess_dtype dtype, tess_shape shape, double value,
                      const tess_sharding *sharding) {
  return generate(ctx, dtype, shape, sharding, (recipe){__func__, TESS_SEQUENCE_CONSTANT, value});
}

tess_array *tess_iota(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                      const tess_sharding *sharding) {
  return generate(ctx, dtype, shape, sharding, (recipe){__func__, TESS_SEQUENCE_IOTA});
}

tess_array *tess_random_uniform(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                uint64_t seed, const tess_sharding *sharding) {
  return generate(ctx, dtype, shape, sharding, (recipe){__func__, TESS_SEQUENCE_UNIFORM, 0, seed});
}

tess_array *tess_random_normal(tess_context *ctx, tess_dtype dtype, tess_shape shape, uint64_t seed,
                               const tess_sharding *sharding) {
  return generate(ctx, dtype, shape, sharding, (recipe){__func__, TESS_SEQUENCE_NORMAL, 0, seed});
}

static void fill_from(tess_array *array, tess_strided source, tess_space space) {
  if (array->count == 0) return;
  const tess_copy box = {array->layout.shape, tess_array_strided(array), source};
  tess_copy_between(tess_context_of(array)->device, tess_dtype_size(array->dtype), &box,
                    array->buffer->space, space);
}

static tess_status check_values(tess_shape shape, const void *values) {
  if (values || tess_shape_count(shape) == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "tess_from_host was given no values for shape %s",
                   tess_shape_text(shape).text);
}

tess_array *tess_from_host(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                           const void *values, const tess_sharding *sharding) {
  const tess_status fits = tess_array_check_new(ctx, dtype, shape, sharding);
  TESS_TRY_HANDLE(
      agree_if_opaque(ctx, sharding, fits == TESS_OK ? check_values(shape, values) : fits));
  TESS_ENTER_ARRAY(ctx, __func__);
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, .dtype = dtype, .shape = &shape, .sharding = sharding));
  const tess_sharding *effective = tess_sharding_effective(sharding);
  tess_array *plain =
      tess_array_create_together(ctx, dtype, shape, tess_sharding_reduced(ctx, effective));
  tess_lineage_infer(plain, sharding);
  if (plain->count > 0) {
    const tess_strided whole = tess_strided_row_major((void *)values, shape);
    fill_from(plain, tess_strided_at(&whole, shape.ndim, plain->origin, tess_dtype_size(dtype)),
              TESS_SPACE_PAGEABLE);
  }
  return TESS_YIELD(deliver(plain, effective));
}

static tess_status refuse_tile(const tess_array *array, const char *stated, tess_shape value) {
  TESS_AUTO_FREE char *sharding = tess_sharding_describe(array->sharding);
  TESS_AUTO_FREE char *given =
      array->held
          ? tess_format("shape %s at %s", tess_shape_text(array->layout.shape).text,
                        tess_shape_text(tess_shape_of(array->shape.ndim, array->origin)).text)
          : tess_format("no tile");
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the caller's tile has the %s %s, but %.200s gives rank %d %s of an array of "
                   "shape %s: describe your own split with tess_sharding_concrete",
                   stated, tess_shape_text(value).text, sharding, tess_context_of(array)->rank,
                   given, tess_shape_text(array->shape).text);
}

static tess_status check_stated_tile(const tess_array *array, const tess_tile_options *options) {
  if (options->shape) {
    TESS_TRY(tess_shape_check(*options->shape));
    const bool fits = array->count == 0 ? tess_shape_count(*options->shape) == 0
                                        : tess_shape_equal(*options->shape, array->layout.shape);
    if (!fits) return refuse_tile(array, "shape", *options->shape);
  }
  const size_t bytes = (size_t)array->shape.ndim * sizeof *array->origin;
  if (!options->origin || array->count == 0 || memcmp(options->origin, array->origin, bytes) == 0) {
    return TESS_OK;
  }
  return refuse_tile(array, "origin", tess_shape_of(array->shape.ndim, options->origin));
}

static tess_status check_tile(const tess_array *array, const void *data,
                              const tess_tile_options *options) {
  const int64_t alignment = tess_dtype_size(tess_dtype_part(array->dtype));
  TESS_TRY(check_stated_tile(array, options));
  if (array->count == 0) return TESS_OK;
  if (!data) {
    return tess_fail(TESS_ERROR_ARGUMENT, "no data was given for a tile of shape %s",
                     tess_shape_text(array->layout.shape).text);
  }
  if ((uintptr_t)data % (uintptr_t)alignment != 0) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a tile of %s must be aligned to %" PRId64 " bytes",
                     tess_dtype_name(array->dtype), alignment);
  }
  if (options->on_device && !tess_context_of(array)->device->backend) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the tile is on a GPU, but the context is on the CPU");
  }
  return TESS_OK;
}

/* A rank's data, its options and an opaque shape are its own, so the ranks agree on them. */
static tess_status agree_on_tile(tess_context *ctx, tess_status mine, tess_tile_options *options,
                                 bool *strided) {
  const int64_t mode = (options->wrap != 0) + 2 * (options->wrap && options->on_device);
  int64_t most[] = {mine != TESS_OK, mode, -mode, *strided};
  tess_comm_all_reduce(ctx->comm, most, TESS_COUNT(most), TESS_MAX);
  if (most[0]) return tess_comm_agree(ctx->comm, mine);
  *strided = most[3];
  if (most[1] == -most[2]) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "the ranks differ on `wrap` or `on_device` for one array");
}

tess_array *tess_from_tile(tess_context *ctx, tess_dtype dtype, tess_shape shape, void *data,
                           const tess_sharding *sharding, const tess_tile_options *options) {
  if (!sharding || tess_context_check(ctx) != TESS_OK) return NULL;
  TESS_ENTER_ARRAY(ctx, __func__);
  tess_tile_options given = {0};
  tess_array *array = NULL;
  tess_status mine = tess_array_check_new(ctx, dtype, shape, sharding);
  const tess_shape *valid_shape = mine == TESS_OK ? &shape : NULL;
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, .dtype = dtype, .shape = valid_shape, .sharding = sharding));
  if (mine == TESS_OK) mine = TESS_READ_OPTIONS(tess_tile_options, &given, options);
  if (mine == TESS_OK) {
    array = tess_array_without_buffer(ctx, dtype, shape, sharding);
    if (given.strides) {
      memcpy(array->layout.strides, given.strides, (size_t)shape.ndim * sizeof *given.strides);
    }
    mine = check_tile(array, data, &given);
  }
  bool strided = array && !tess_layout_is_contiguous(&array->layout);
  if (agree_on_tile(ctx, mine, &given, &strided) != TESS_OK || !array) return NULL;

  const tess_space space = given.on_device ? TESS_SPACE_DEVICE : TESS_SPACE_PAGEABLE;
  array->buffer = tess_buffer_wrap(ctx->device, space, data);
  array->data = array->count > 0 ? data : NULL;
  array->strided = strided;
  array->wrapped = true;
  if (!given.wrap) {
    const tess_array *tile = array;
    array = tess_array_create_together(ctx, dtype, shape, sharding);
    tess_array_copy_tile(array, tile);
  }
  if (tess_sharding_effective(sharding) != sharding) {
    array->group = array->group->agreeing; /* the tiles are those of the sharding as it was given */
    array = tess_array_fetch_in_place(array);
  }
  if (sharding->form != TESS_FORM_OPAQUE) tess_lineage_infer(array, sharding);
  return TESS_YIELD(array);
}
