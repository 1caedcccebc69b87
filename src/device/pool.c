/* The block allocator behind every pool. */
#include "device/pool.h"

#define XXH_INLINE_ALL /* the hash of one word is then a few instructions */
#include <xxhash.h>

#include "core/integer.h"
#include "core/memory.h"

enum { LEAST_SEGMENT = 8 << 20, MOST_SPARE_SEGMENT = 256 << 20 };

/* Of blocks of one size, that with the fewest untouched bytes comes first, so that a steady loop
 * touches no more. Among those, the block that came free last is likeliest to be in the cache. */
static bool comes_before(const tess_pool_block *a, const tess_pool_block *b) {
  if (a->bytes != b->bytes) return a->bytes < b->bytes;
  return a->fresh_bytes != b->fresh_bytes ? a->fresh_bytes < b->fresh_bytes : a->turn > b->turn;
}

static tess_pool_block **towards(tess_pool *pool, tess_pool_block *from,
                                 const tess_pool_block *block) {
  pool->visits++;
  return comes_before(block, from) ? &from->smaller : &from->larger;
}

/* The tree is a treap: a heap by a hash of each block's turn, which keeps its depth logarithmic. */
static void add_free(tess_pool *pool, tess_pool_block *block) {
  block->free = true;
  block->turn = ++pool->turns;
  block->priority = XXH3_64bits(&block->turn, sizeof block->turn);
  tess_pool_block **link = &pool->free_blocks;
  while (*link && (*link)->priority > block->priority) link = towards(pool, *link, block);
  /* The subtree whose place it takes is split in two around it. */
  tess_pool_block *rest = *link, **smaller = &block->smaller, **larger = &block->larger;
  *link = block;
  while (rest) {
    tess_pool_block **next = towards(pool, rest, block);
    tess_pool_block ***side = next == &rest->larger ? &smaller : &larger;
    **side = rest;
    *side = next;
    rest = *next;
  }
  *smaller = *larger = NULL;
}

static void remove_free(tess_pool *pool, tess_pool_block *block) {
  block->free = false;
  tess_pool_block **link = &pool->free_blocks;
  while (*link != block) link = towards(pool, *link, block);
  /* Its two subtrees are merged in its place. */
  tess_pool_block *smaller = block->smaller, *larger = block->larger;
  while (smaller && larger) {
    tess_pool_block **upper = smaller->priority > larger->priority ? &smaller : &larger;
    *link = *upper;
    link = towards(pool, *upper, block);
    *upper = *link;
  }
  *link = smaller ? smaller : larger;
}

/* The first free block that comes after `bound`. */
static tess_pool_block *free_after(tess_pool *pool, const tess_pool_block *bound) {
  tess_pool_block *first = NULL;
  for (tess_pool_block *at = pool->free_blocks; at; at = *towards(pool, at, bound)) {
    if (comes_before(bound, at)) first = at;
  }
  return first;
}

static tess_pool_block *best_fit(tess_pool *pool, int64_t bytes) {
  return free_after(pool, &(tess_pool_block){.bytes = bytes, .turn = UINT64_MAX});
}

/* Segments grow with the pool, so that there are few. What is unused goes back first if it is more
 * than was ever in use, or if memory is short, and then only what is needed is asked for. */
static tess_pool_block *grow(tess_pool *pool, int64_t bytes) {
  const int64_t unused = pool->reserved_bytes - pool->live_bytes;
  if (unused > tess_most(pool->peak_bytes, MOST_SPARE_SEGMENT)) tess_pool_trim(pool);
  const int64_t ample = tess_clamp(pool->reserved_bytes / 2, LEAST_SEGMENT, MOST_SPARE_SEGMENT);
  tess_segment segment = {.bytes = tess_round_up(tess_most(bytes, ample), TESS_HUGE_PAGE)};
  if (!pool->source.acquire(pool->source.owner, &segment)) {
    tess_pool_trim(pool);
    segment.bytes = tess_round_up(bytes, TESS_HUGE_PAGE);
    if (!pool->source.acquire(pool->source.owner, &segment)) return NULL;
  }
  pool->reserved_bytes += segment.bytes;
  tess_pool_block *block = TESS_NEW(tess_pool_block, 1);
  *block = (tess_pool_block){.data = segment.data,
                             .bytes = segment.bytes,
                             .segment = segment,
                             .fresh_bytes = segment.bytes};
  add_free(pool, block);
  return block;
}

static bool prepare(tess_pool *pool, tess_pool_block *block) {
  char *fresh = block->data + block->bytes - block->fresh_bytes;
  const tess_segment_source *source = &pool->source;
  if (block->fresh_bytes > 0 && source->prepare && !source->prepare(fresh, block->fresh_bytes)) {
    tess_pool_trim(pool);
    if (!source->prepare(fresh, block->fresh_bytes)) return false;
  }
  block->fresh_bytes = 0;
  return true;
}

/* Taking and giving back one block in a loop splits and joins another, so one record is kept. */
static tess_pool_block *copy_record(tess_pool *pool, const tess_pool_block *block) {
  tess_pool_block *copy = pool->spare ? TESS_TAKE(pool->spare) : TESS_NEW(tess_pool_block, 1);
  *copy = *block;
  return copy;
}

tess_pool_block *tess_pool_take(tess_pool *pool, int64_t bytes, bool grows) {
  bytes = tess_round_up(bytes, TESS_BLOCK_ALIGNMENT);
  tess_pool_block *block = best_fit(pool, bytes);
  if (!block && grows) block = grow(pool, bytes);
  if (!block) return NULL;
  remove_free(pool, block);
  if (block->bytes > bytes) {
    tess_pool_block *rest = copy_record(pool, block);
    rest->data += bytes;
    rest->bytes -= bytes;
    rest->fresh_bytes = tess_least(block->fresh_bytes, rest->bytes);
    block->fresh_bytes -= rest->fresh_bytes;
    rest->before = block;
    if (rest->after) rest->after->before = rest;
    block->after = rest;
    block->bytes = bytes;
    add_free(pool, rest);
  }
  pool->live_bytes += bytes;
  if (!prepare(pool, block)) {
    tess_pool_give(pool, block);
    return NULL;
  }
  pool->peak_bytes = tess_most(pool->peak_bytes, pool->live_bytes);
  return block;
}

static void absorb_next(tess_pool *pool, tess_pool_block *block) {
  tess_pool_block *after = block->after;
  block->bytes += after->bytes;
  block->fresh_bytes =
      after->fresh_bytes + (after->fresh_bytes == after->bytes ? block->fresh_bytes : 0);
  block->after = after->after;
  if (block->after) block->after->before = block;
  if (pool->spare) free(pool->spare);
  pool->spare = after;
}

void tess_pool_give(tess_pool *pool, tess_pool_block *block) {
  pool->live_bytes -= block->bytes;
  if (block->after && block->after->free) {
    remove_free(pool, block->after);
    absorb_next(pool, block);
  }
  if (block->before && block->before->free) {
    block = block->before;
    remove_free(pool, block);
    absorb_next(pool, block);
  }
  add_free(pool, block);
}

/* A release may wait, and moves use the pool meanwhile, so all the segments leave it first. */
void tess_pool_trim(tess_pool *pool) {
  tess_pool_block *unused = NULL, *next = NULL;
  for (tess_pool_block *block = best_fit(pool, TESS_HUGE_PAGE); block; block = next) {
    next = free_after(pool, block);
    if (block->bytes != block->segment.bytes) continue;
    remove_free(pool, block);
    pool->reserved_bytes -= block->bytes;
    block->after = unused;
    unused = block;
  }
  while (unused) {
    tess_pool_block *block = unused;
    unused = block->after;
    pool->source.release(pool->source.owner, &block->segment);
    free(block);
  }
}

tess_pool *tess_pool_create(tess_segment_source source) {
  tess_pool *pool = TESS_NEW(tess_pool, 1);
  pool->source = source;
  return pool;
}

void tess_pool_free(tess_pool *pool) {
  if (!pool) return;
  tess_pool_trim(pool);
  free(pool->spare);
  free(pool);
}
