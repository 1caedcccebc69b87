/* The block allocator, over addresses that are never touched. */
#include "device/pool.h"

#include "core/memory.h"
#include "harness/check.h"

enum { MIB = 1 << 20 };

typedef struct address_space {
  int64_t limit, lent;
  uintptr_t next;
} address_space;

static bool acquire(void *owner, tess_segment *segment) {
  address_space *space = owner;
  if (space->lent + segment->bytes > space->limit) return false;
  space->lent += segment->bytes;
  segment->data = (char *)space->next;
  space->next += (uintptr_t)segment->bytes;
  return true;
}

static void release(void *owner, const tess_segment *segment) {
  ((address_space *)owner)->lent -= segment->bytes;
}

static char *prepared; /* the end of what has been */

static bool prepare(char *data, int64_t bytes) {
  assert_ptr_equal(data, prepared);
  prepared += bytes;
  return true;
}

static tess_pool *pool_over(address_space *space, int64_t limit) {
  *space = (address_space){.limit = limit, .next = MIB};
  return tess_pool_create((tess_segment_source){acquire, release, space});
}

static void check_apart(tess_pool_block *const *blocks, int count, const tess_pool_block *block) {
  assert_int_equal((uintptr_t)block->data % TESS_BLOCK_ALIGNMENT, 0);
  assert_true(block->data + block->bytes <= block->segment.data + block->segment.bytes);
  for (int i = 0; i < count; i++) {
    const tess_pool_block *other = blocks[i];
    if (!other || other == block) continue;
    assert_true(other->data >= block->data + block->bytes ||
                block->data >= other->data + other->bytes);
  }
}

TEST(blocks_never_overlap_and_all_join_again) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  tess_pool_block *blocks[64] = {0};
  uint64_t seed = 1;
  for (int step = 0; step < 20000; step++) {
    tess_pool_block **slot = &blocks[draw_below(&seed, TESS_COUNT(blocks))];
    if (*slot) {
      tess_pool_give(pool, TESS_TAKE(*slot));
      continue;
    }
    const int64_t scale = INT64_C(1) << draw_below(&seed, 27);
    const int64_t bytes = 1 + draw_below(&seed, scale);
    *slot = tess_pool_take(pool, bytes, true);
    assert_true((*slot)->bytes >= bytes);
    check_apart(blocks, TESS_COUNT(blocks), *slot);
    if (step % 1000 == 0) tess_pool_trim(pool);
  }
  for (int i = 0; i < TESS_COUNT(blocks); i++) {
    if (blocks[i]) tess_pool_give(pool, blocks[i]);
  }
  assert_int_equal(pool->live_bytes, 0);
  assert_int_equal(pool->reserved_bytes, space.lent);
  tess_pool_free(pool);
  assert_int_equal(space.lent, 0);
}

TEST(a_trim_keeps_segments_that_are_in_use) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  assert_null(tess_pool_take(pool, 1, false));
  tess_pool_block *small = tess_pool_take(pool, 1, true);
  tess_pool_give(pool, tess_pool_take(pool, 100 * MIB, true));
  tess_pool_trim(pool);
  assert_int_equal(space.lent, small->segment.bytes);
  assert_int_equal(pool->peak_bytes, 100 * MIB + TESS_BLOCK_ALIGNMENT);
  tess_pool_give(pool, small);
  tess_pool_free(pool);
}

TEST(each_byte_is_prepared_once_and_only_when_it_is_needed) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  pool->source.prepare = prepare;
  prepared = (char *)space.next;
  tess_pool_block *kept = tess_pool_take(pool, 1024, true);
  const int64_t sizes[] = {4096, 512, 8192, 8192, MIB};
  for (int64_t i = 0, most = 0; i < TESS_COUNT(sizes); i++) {
    tess_pool_give(pool, tess_pool_take(pool, sizes[i], true));
    if (sizes[i] > most) most = sizes[i];
    assert_ptr_equal(prepared, kept->data + 1024 + most);
  }
  tess_pool_give(pool, kept);
  tess_pool_free(pool);
}

static int64_t prepared_bytes;

static bool count_prepared(char *data, int64_t bytes) {
  (void)data;
  prepared_bytes += bytes;
  return true;
}

/* Two segments of 8 MiB, one full and one barely used, come free in the order of their taking. */
TEST(a_steady_loop_prepares_nothing_after_its_first_round) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  pool->source.prepare = count_prepared;
  for (int round = 0; round < 3; round++) {
    tess_pool_block *large = tess_pool_take(pool, 8 * MIB, true);
    tess_pool_block *small = tess_pool_take(pool, MIB, true);
    tess_pool_give(pool, large);
    tess_pool_give(pool, small);
    assert_int_equal(prepared_bytes, 9 * MIB);
  }
  tess_pool_free(pool);
}

TEST(when_memory_is_short_unused_segments_go_back_first) {
  address_space space;
  tess_pool *pool = pool_over(&space, 100 * MIB);
  tess_pool_give(pool, tess_pool_take(pool, 60 * MIB, true));
  tess_pool_block *most = tess_pool_take(pool, 96 * MIB, true);
  tess_pool_block *rest = tess_pool_take(pool, 4 * MIB, true);
  assert_non_null(most);
  assert_non_null(rest);
  assert_null(tess_pool_take(pool, 1, true));
  tess_pool_give(pool, most);
  tess_pool_give(pool, rest);
  tess_pool_free(pool);
}

static tess_pool *interrupted;
static tess_pool_block *taken_meanwhile;

/* Releasing a GPU's segment waits, and a move that goes on in that wait may ask for scratch. */
static void release_and_take(void *owner, const tess_segment *segment) {
  if (taken_meanwhile) assert_ptr_not_equal(taken_meanwhile->segment.data, segment->data);
  release(owner, segment);
  if (interrupted) taken_meanwhile = tess_pool_take(TESS_TAKE(interrupted), segment->bytes, true);
}

TEST(a_block_that_is_taken_during_a_trim_is_not_released) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  tess_pool_block *blocks[3];
  for (int i = 0; i < TESS_COUNT(blocks); i++) blocks[i] = tess_pool_take(pool, 16LL * MIB, true);
  for (int i = 0; i < TESS_COUNT(blocks); i++) tess_pool_give(pool, blocks[i]);
  pool->source.release = release_and_take;
  interrupted = pool;
  tess_pool_trim(pool);
  assert_int_equal(space.lent, 16LL * MIB);
  tess_pool_give(pool, TESS_TAKE(taken_meanwhile));
  tess_pool_free(pool);
  assert_int_equal(space.lent, 0);
}

/* Host memory is never refused, so nothing else would give the outgrown segments back. */
TEST(an_array_that_keeps_growing_does_not_leave_all_its_segments_behind) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  tess_pool_block *block = tess_pool_take(pool, 1024LL * MIB, true);
  for (int step = 0; step < 200; step++) {
    tess_pool_block *longer = tess_pool_take(pool, block->bytes + 4LL * MIB, true);
    tess_pool_give(pool, block);
    block = longer;
    assert_true(space.lent <= 2 * pool->peak_bytes);
  }
  tess_pool_give(pool, block);
  tess_pool_free(pool);
}

static bool refuse(char *data, int64_t bytes) {
  (void)data, (void)bytes;
  return false;
}

TEST(a_block_that_cannot_be_prepared_stays_fresh) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  prepared = (char *)space.next;
  pool->source.prepare = refuse;
  assert_null(tess_pool_take(pool, MIB, true));
  assert_int_equal(pool->live_bytes, 0);
  pool->source.prepare = prepare;
  tess_pool_block *block = tess_pool_take(pool, 2 * MIB, true);
  assert_ptr_equal(prepared, block->data + 2 * MIB);
  tess_pool_give(pool, block);
  tess_pool_free(pool);
}

TEST(the_smallest_hole_that_fits_is_taken) {
  enum { HOLES = 200 };
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  tess_pool_give(pool, tess_pool_take(pool, 100 * MIB, true));
  tess_pool_block *holes[HOLES], *walls[HOLES];
  char *places[HOLES];
  for (int i = 0; i < HOLES; i++) {
    const int size = i * 77 % HOLES; /* each once, out of order */
    holes[i] = tess_pool_take(pool, 1024 * (size + 1), false);
    places[size] = holes[i]->data;
    walls[i] = tess_pool_take(pool, 1, false);
  }
  for (int i = 0; i < HOLES; i++) tess_pool_give(pool, holes[i]);
  for (int size = 0; size < HOLES; size++) {
    tess_pool_block *block = tess_pool_take(pool, 1024 * size + 1, false);
    assert_ptr_equal(block->data, places[size]);
    tess_pool_give(pool, block);
  }
  for (int i = 0; i < HOLES; i++) tess_pool_give(pool, walls[i]);
  tess_pool_free(pool);
  assert_int_equal(space.lent, 0);
}

/* Frees every other block, and then takes as many of `later_bytes`, with a trim after each. */
static int64_t visits_among_holes(int count, int64_t later_bytes) {
  address_space space;
  tess_pool *pool = pool_over(&space, INT64_MAX);
  TESS_AUTO_FREE tess_pool_block **blocks = TESS_NEW(tess_pool_block *, count);
  for (int i = 0; i < count; i++) blocks[i] = tess_pool_take(pool, 3072, true);
  for (int i = 0; i < count; i += 2) tess_pool_give(pool, blocks[i]);
  for (int i = 0; i < count; i += 2) {
    blocks[i] = tess_pool_take(pool, later_bytes, true);
    tess_pool_trim(pool);
  }
  for (int i = 0; i < count; i++) tess_pool_give(pool, blocks[i]);
  const int64_t visits = pool->visits;
  tess_pool_free(pool);
  return visits;
}

TEST(ten_times_the_holes_cost_little_more_than_ten_times_the_work) {
  for (int64_t later_bytes = 2048; later_bytes <= 3584; later_bytes += 512) {
    const int64_t few = visits_among_holes(4000, later_bytes);
    assert_in_range(visits_among_holes(40000, later_bytes), 40000, 16 * few);
  }
}

UNIT_MAIN
