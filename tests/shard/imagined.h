/* `IMAGINE(ctx, 8);` gives a context of imagined ranks that ends with the block. */
#ifndef TESS_TESTS_SHARD_IMAGINED_H
#define TESS_TESTS_SHARD_IMAGINED_H

#include <tessera/tessera.h>

#include "harness/check.h"

static inline void end_imagined(tess_context **ctx) { assert_ok(tess_finalize(*ctx)); }

#define IMAGINE_NODES(name, ranks, ranks_per_node) \
  __attribute__((cleanup(end_imagined))) tess_context *name = tess_imagine(ranks, ranks_per_node)
#define IMAGINE(name, ranks) IMAGINE_NODES(name, ranks, 0)

/* Options for a list of devices: ON(2, 0, 1). */
#define DEVICES(...) \
  .devices = (int[]){__VA_ARGS__}, .device_count = sizeof((int[]){__VA_ARGS__}) / sizeof(int)
#define ON(...) TESS_OPTIONS(tess_sharding_options, DEVICES(__VA_ARGS__))

#endif
