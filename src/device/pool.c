/* The block allocator behind every pool. */
#include "device/pool.h"

#include "core/integer.h"
#include "core/memory.h"

enum { LEAST_SEGMENT = 8 << 20, MOST_SPARE_SEGMENT = 256 << 20 };

static int bin_of(int64_t bytes) { return 63 - __builtin_clzll((uint64_t)bytes); }

static void enter_bin(tess_pool *pool, tess_block *block) {
  tess_block **head = &pool->bins[bin_of(block->bytes)];
  block->free = true;
  block->previous = NULL;
  block->next = *head;
  if (*head) (*head)->previous = block;
  *head = block;
}

static void leave_bin(tess_pool *pool, tess_block *block) {
  *(block->previous ? &block->previous->next : &pool->bins[bin_of(block->bytes)]) = block->next;
  if (block->next) block->next->previous = block->previous;
  block->free = false;
}

static tess_block *best_fit(const tess_pool *pool, int64_t bytes) {
  tess_block *best = NULL;
  for (int bin = bin_of(bytes); bin < TESS_COUNT(pool->bins) && !best; bin++) {
    for (tess_block *block = pool->bins[bin]; block; block = block->next) {
      if (block->bytes == bytes) return block;
      if (block->bytes > bytes && (!best || block->bytes < best->bytes)) best = block;
    }
  }
  return best;
}

/* Segments grow with the pool, so that there are few. What is unused goes back first if it is more
 * than was ever in use, or if memory is short, and then only what is needed is asked for. */
static tess_block *grow(tess_pool *pool, int64_t bytes) {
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
  tess_block *block = TESS_NEW(tess_block, 1);
  *block = (tess_block){.data = segment.data,
                        .bytes = segment.bytes,
                        .segment = segment,
                        .fresh_bytes = segment.bytes};
  enter_bin(pool, block);
  return block;
}

tess_block *tess_pool_take(tess_pool *pool, int64_t bytes, bool grows) {
  bytes = tess_round_up(bytes, TESS_BLOCK_ALIGNMENT);
  tess_block *block = best_fit(pool, bytes);
  if (!block && grows) block = grow(pool, bytes);
  if (!block) return NULL;
  leave_bin(pool, block);
  if (block->bytes > bytes) {
    tess_block *rest = tess_duplicate(block, 1, sizeof *block);
    rest->data += bytes;
    rest->bytes -= bytes;
    rest->fresh_bytes = tess_least(block->fresh_bytes, rest->bytes);
    block->fresh_bytes -= rest->fresh_bytes;
    rest->before = block;
    if (rest->after) rest->after->before = rest;
    block->after = rest;
    block->bytes = bytes;
    enter_bin(pool, rest);
  }
  if (block->fresh_bytes > 0 && pool->source.prepare) {
    pool->source.prepare(block->data + bytes - block->fresh_bytes, block->fresh_bytes);
  }
  block->fresh_bytes = 0;
  pool->live_bytes += bytes;
  pool->peak_bytes = tess_most(pool->peak_bytes, pool->live_bytes);
  return block;
}

static void absorb_next(tess_block *block) {
  tess_block *after = block->after;
  block->bytes += after->bytes;
  block->fresh_bytes = after->fresh_bytes;
  block->after = after->after;
  if (block->after) block->after->before = block;
  free(after);
}

void tess_pool_give(tess_pool *pool, tess_block *block) {
  pool->live_bytes -= block->bytes;
  if (block->after && block->after->free) {
    leave_bin(pool, block->after);
    absorb_next(block);
  }
  if (block->before && block->before->free) {
    block = block->before;
    leave_bin(pool, block);
    absorb_next(block);
  }
  enter_bin(pool, block);
}

/* A release may wait, and moves use the pool meanwhile, so all the segments leave it first. */
void tess_pool_trim(tess_pool *pool) {
  tess_block *unused = NULL;
  for (int bin = 0; bin < TESS_COUNT(pool->bins); bin++) {
    tess_block *next = NULL;
    for (tess_block *block = pool->bins[bin]; block; block = next) {
      next = block->next;
      if (block->bytes != block->segment.bytes) continue;
      leave_bin(pool, block);
      pool->reserved_bytes -= block->bytes;
      block->next = unused;
      unused = block;
    }
  }
  while (unused) {
    tess_block *block = unused;
    unused = block->next;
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
  free(pool);
}
