/* The plan cache: a hash table that starts again when it is full. */
#include "move/plan_cache.h"

#include "core/shape.h"

enum { BUCKET_BITS = 12, BUCKETS = 1 << BUCKET_BITS, MOST_PLANS = 8192, MOST_PIECES = 1 << 20 };

typedef struct entry {
  uint64_t hash;
  tess_shape shape;
  const tess_sharding *source, *target;
  tess_plan *plan;
  struct entry *next;
} entry;

struct tess_plan_cache {
  const tess_topology *topology;
  int rank;
  bool labels;
  tess_counters *counters;
  entry *buckets[BUCKETS];
  int64_t plans, pieces;
};

tess_plan_cache *tess_plan_cache_create(const tess_topology *topology, int rank, bool labels,
                                        tess_counters *counters) {
  tess_plan_cache *cache = TESS_NEW(tess_plan_cache, 1);
  cache->topology = topology;
  cache->rank = rank;
  cache->labels = labels;
  cache->counters = counters;
  return cache;
}

static void clear(tess_plan_cache *cache) {
  for (int bucket = 0; bucket < BUCKETS; bucket++) {
    while (cache->buckets[bucket]) {
      entry *old = cache->buckets[bucket];
      cache->buckets[bucket] = old->next;
      tess_drop(old->source);
      tess_drop(old->target);
      tess_drop(old->plan);
      free(old);
    }
  }
  cache->plans = cache->pieces = 0;
}

void tess_plan_cache_free(tess_plan_cache *cache) {
  if (cache) clear(cache);
  free(cache);
}

static bool is_same(const tess_sharding *a, const tess_sharding *b) {
  return a == b || tess_sharding_same(a, b);
}

static char *label_of(const entry *move) {
  TESS_AUTO_FREE char *from = tess_sharding_describe(move->source);
  TESS_AUTO_FREE char *to = tess_sharding_describe(move->target);
  return tess_format("%s from %s to %s", tess_shape_text(move->shape).text, from, to);
}

/* Multiplicative hashing, whose high bits are the good ones. Every move pays for it. */
static uint64_t hash_of(const tess_sharding *source, const tess_sharding *target,
                        const tess_shape *shape) {
  const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
  uint64_t hash = source->hash * golden_ratio + target->hash;
  for (int axis = 0; axis < shape->ndim; axis++) {
    hash = hash * golden_ratio + (uint64_t)shape->dims[axis];
  }
  return hash * golden_ratio;
}

const tess_plan *tess_plan_between(tess_plan_cache *cache, const tess_sharding *source,
                                   const tess_sharding *target, tess_shape shape) {
  const uint64_t hash = hash_of(source, target, &shape);
  entry **bucket = &cache->buckets[hash >> (64 - BUCKET_BITS)];
  for (const entry *known = *bucket; known; known = known->next) {
    if (known->hash == hash && tess_shape_equal(known->shape, shape) &&
        is_same(known->source, source) && is_same(known->target, target)) {
      return known->plan;
    }
  }

  TESS_AUTO(tess_tile_map) from = tess_tile_map_of(source, shape);
  TESS_AUTO(tess_tile_map) to = tess_tile_map_of(target, shape);
  entry *made = TESS_NEW(entry, 1);
  *made = (entry){hash, shape, tess_retain(source), tess_retain(target),
                  tess_plan_create(from, to, cache->topology, cache->rank)};
  if (cache->labels) made->plan->label = label_of(made);
  if (cache->plans >= MOST_PLANS || cache->pieces >= MOST_PIECES) clear(cache);
  made->next = *bucket;
  *bucket = made;
  cache->plans++;
  for (int i = 0; i < made->plan->stage_count; i++) {
    cache->pieces += made->plan->stages[i].receive_count + made->plan->stages[i].send_count;
  }
  cache->counters->plans_made++;
  return made->plan;
}
