/* The plans between shardings that a context has made, so that a steady loop makes none. */
#ifndef TESS_ARRAY_PLAN_CACHE_H
#define TESS_ARRAY_PLAN_CACHE_H

#include "array/context.h"

typedef struct tess_plan_cache tess_plan_cache;

tess_plan_cache *tess_plan_cache_create(void);
void tess_plan_cache_free(tess_plan_cache *cache);

/* This rank's plan between two shardings that fit the shape. It lasts until the next call. */
const tess_plan *tess_plan_between(tess_context *ctx, const tess_sharding *source,
                                   const tess_sharding *target, tess_shape shape);

#endif
