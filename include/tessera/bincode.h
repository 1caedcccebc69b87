/* An array as the bytes that kornia-tensor gives a tensor under bincode 2's standard configuration:
 * its shape, strides and data. It has no f16, bf16, 8-bit floats or complex numbers. For files, see
 * checkpoint.h. */
#ifndef TESSERA_BINCODE_H
#define TESSERA_BINCODE_H

#include <tessera/core.h>

/* Collective. Gathers the array on every rank, writes its encoding there, and sets `size`. A rank
 * that gives NULL `bytes` gets only `size`, as it does if they are too few and the call fails. */
TESS_API tess_status tess_to_bincode(tess_array *array, void *bytes, size_t capacity, size_t *size);

/* Collective. Every rank has the same bytes, and decodes its share. They do not record the dtype or
 * the number of axes. The result belongs to the innermost scope. */
TESS_API tess_array *tess_from_bincode(tess_context *ctx, tess_dtype dtype, int ndim,
                                       const void *bytes, size_t size,
                                       const tess_sharding *sharding);

#endif
