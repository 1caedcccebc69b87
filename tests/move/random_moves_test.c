/* Seeded moves between drawn shardings, in every way that a move can be asked for. Each rank checks
 * its own tile, and the bytes that it was sent. */
#include <inttypes.h>
#include <string.h>

#include "array/tiles.h"
#include "core/integer.h"
#include "core/shape.h"
#include "device/staging.h"
#include "shard/draw.h"

enum { SMALL_MOVES = 240, PIPELINED_MOVES = 24, IN_FLIGHT = 4, SMALL_CAP = 4096 };

typedef enum way { BLOCKING, BEGUN, INTO, FROM_WRAPPED, INTO_WRAPPED, WAY_COUNT } way;

typedef struct trial {
  tess_context *context;
  int number;
  drawn_move move;
  tess_dtype dtype;
  way way;
  tess_array *result;
  char *memory; /* what is wrapped */
} trial;

#define CHECK_TRIAL(t, condition, format, ...)                                               \
  CHECK(condition, "move %d (way %d) of %s %s from %s to %s, rank %d: " format, (t)->number, \
        (t)->way, tess_dtype_name((t)->dtype), tess_shape_text((t)->move.shape).text,        \
        tess_sharding_text((t)->move.source.sharding),                                       \
        tess_sharding_text((t)->move.target.sharding), rank, __VA_ARGS__)

/* Small enough for every dtype to hold any sum of them. */
static int64_t small_term(const trial *t, int64_t index, int term) {
  uint64_t seed = (uint64_t)index * DRAW_MAX_RANKS + (uint64_t)term;
  return draw_below(&seed, t->dtype == TESS_BOOL ? 2 : 20);
}

static int64_t reduced(const trial *t, int64_t index) {
  const drawn_sharding *source = &t->move.source;
  int64_t value = small_term(t, index, 0);
  for (int term = 1; term < source->terms; term++) {
    const int64_t next = small_term(t, index, term);
    if (source->reduction == TESS_SUM) value += next;
    if (source->reduction == TESS_MAX) value = tess_most(value, next);
    if (source->reduction == TESS_MIN) value = tess_least(value, next);
  }
  return value;
}

/* A term of -1 stands for the whole. Where nothing is reduced, any bits must come through. */
static void write_element(const trial *t, int64_t index, int term, void *element) {
  const bool plain = t->move.source.terms == 1 && t->move.target.terms == 1;
  if (plain && t->dtype != TESS_BOOL) {
    uint64_t seed = (uint64_t)index;
    const uint64_t bits = draw_bits(&seed);
    memcpy(element, &bits, (size_t)tess_dtype_size(t->dtype));
    return;
  }
  const int64_t value = term < 0 ? reduced(t, index) : small_term(t, index, term);
  tess_convert_element(t->context, t->dtype, element, TESS_I64, &value);
}

/* A tile in column-major order, with a gap after each element. */
static tess_array *from_spread_tile(trial *t, const drawn_sharding *drawn, bool fills, bool wraps) {
  const tess_array *outline =
      tess_array_without_buffer(t->context, t->dtype, t->move.shape, drawn->sharding);
  const tess_shape tile = outline->layout.shape;
  const int64_t size = tess_dtype_size(t->dtype);
  int64_t strides[TESS_MAX_DIMS] = {0};
  for (int axis = 0; axis < tile.ndim; axis++) strides[axis] = 2 * tess_shape_span(tile, 0, axis);
  char *memory = tess_allocate(2 * outline->count, size);
  for (int64_t i = 0; fills && i < outline->count; i++) {
    int64_t slot = 0;
    for (int axis = 0; axis < tile.ndim; axis++) {
      slot += i / tess_shape_span(tile, axis + 1, tile.ndim) % tile.dims[axis] * strides[axis];
    }
    write_element(t, global_index(outline, i), drawn->term[rank], memory + slot * size);
  }
  tess_array *array =
      tess_from_tile(t->context, t->dtype, t->move.shape, memory, drawn->sharding,
                     TESS_OPTIONS(tess_tile_options, .strides = strides, .wrap = wraps));
  assert_made(array);
  if (wraps) t->memory = TESS_TAKE(memory);
  free(memory);
  return array;
}

static int64_t lacking_elements(const trial *t) {
  tess_shard had, wanted;
  assert_ok(tess_sharding_shard(t->move.source.sharding, t->move.shape, rank, &had));
  assert_ok(tess_sharding_shard(t->move.target.sharding, t->move.shape, rank, &wanted));
  if (!wanted.held) return 0;
  int64_t shared = had.held;
  for (int axis = 0; axis < t->move.shape.ndim; axis++) {
    const int64_t stop = tess_least(had.origin[axis] + had.shape.dims[axis],
                                    wanted.origin[axis] + wanted.shape.dims[axis]);
    shared *= tess_most(stop - tess_most(had.origin[axis], wanted.origin[axis]), 0);
  }
  return tess_shape_count(wanted.shape) - shared;
}

static void check_bytes(const trial *t, const tess_counters *before) {
  const tess_counters *now = &t->context->counters;
  int64_t totals[] = {now->sent_bytes - before->sent_bytes,
                      now->received_bytes - before->received_bytes};
  if (t->move.source.terms == 1 && t->move.target.terms == 1) {
    const int64_t lacking = lacking_elements(t) * tess_dtype_size(t->dtype);
    CHECK_TRIAL(t, totals[1] == lacking, "got %" PRId64 " bytes, and lacked %" PRId64, totals[1],
                lacking);
  }
  tess_comm_all_reduce(t->context->comm, totals, TESS_COUNT(totals), TESS_SUM);
  tess_price price = {.size = sizeof price};
  assert_ok(tess_price_move(TESS_OPTIONS(tess_price_query, t->move.source.sharding,
                                         t->move.target.sharding, t->move.shape, t->dtype),
                            &price));
  CHECK_TRIAL(t, totals[0] == totals[1] && totals[1] <= price.least_bytes,
              "%" PRId64 " bytes sent and %" PRId64 " received, where rings move %" PRId64,
              totals[0], totals[1], price.least_bytes);
}

static void check_values(trial *t) {
  const int64_t size = tess_dtype_size(t->dtype);
  TESS_AUTO_FREE char *values = copy_of_tile(t->result);
  for (int64_t i = 0; i < t->result->count; i++) {
    const int64_t index = global_index(t->result, i);
    uint64_t expected = 0, actual = 0;
    write_element(t, index, -1, &expected);
    memcpy(&actual, values + i * size, (size_t)size);
    CHECK_TRIAL(t, actual == expected, "element %" PRId64 " is %" PRIx64 ", not %" PRIx64, index,
                actual, expected);
  }
  free(TESS_TAKE(t->memory));
}

static tess_array *move_by_way(trial *t, tess_array *source) {
  const tess_sharding *sharding = t->move.target.sharding;
  if (t->way == BEGUN) return tess_reshard_begin(source, sharding);
  if (t->way != INTO && t->way != INTO_WRAPPED) return tess_reshard(source, sharding);
  tess_array *target = from_spread_tile(t, &t->move.target, false, t->way == INTO_WRAPPED);
  assert_ok(tess_reshard_into(target, source));
  return target;
}

static void draw_memory_kind(uint64_t *seed, drawn_sharding *drawn) {
  const int64_t kind = draw_below(seed, 12);
  if (kind > TESS_MEMORY_UNPINNED_HOST) return;
  drawn->sharding = tess_sharding_in_memory(drawn->sharding, (tess_memory_kind)kind);
}

static void start(trial *t, uint64_t *seed) {
  t->dtype = draw_dtype(seed);
  draw_memory_kind(seed, &t->move.source);
  draw_memory_kind(seed, &t->move.target);
  tess_array *source = from_spread_tile(t, &t->move.source, true, t->way == FROM_WRAPPED);
  t->result = move_by_way(t, source);
  CHECK_TRIAL(t, t->result, "%s", tess_last_error());
  tess_release(source);
}

static void run(trial *t, uint64_t *seed) {
  const tess_counters before = t->context->counters;
  t->way = (way)draw_below(seed, WAY_COUNT);
  start(t, seed);
  assert_ok(tess_wait(t->result));
  check_bytes(t, &before);
  check_values(t);
}

TEST(drawn_moves_bring_the_right_bits_in_the_fewest_bytes) {
  uint64_t seed = (uint64_t)ranks;
  for (int number = 0; number < SMALL_MOVES; number++) {
    const tess_scope scope = tess_scope_open(ctx);
    run(&(trial){ctx, number, draw_move(ctx, &seed, DRAW_ANY)}, &seed);
    tess_scope_close(scope);
  }
}

TEST(moves_in_flight_together_can_be_waited_for_in_any_order) {
  uint64_t seed = 100 + (uint64_t)ranks;
  for (int number = 0; number < SMALL_MOVES / 6; number += IN_FLIGHT) {
    const tess_scope scope = tess_scope_open(ctx);
    trial trials[IN_FLIGHT];
    for (int i = 0; i < IN_FLIGHT; i++) {
      trials[i] = (trial){ctx, number + i, draw_move(ctx, &seed, DRAW_ANY), .way = BEGUN};
      start(&trials[i], &seed);
    }
    for (int i = IN_FLIGHT - 1; i >= 0; i--) check_values(&trials[i]);
    tess_scope_close(scope);
  }
}

TEST(drawn_moves_are_right_in_many_rounds) {
  tess_context *tight =
      tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .scratch_bytes = SMALL_CAP));
  assert_made(tight);
  uint64_t seed = 200 + (uint64_t)ranks;
  for (int number = 0; number < PIPELINED_MOVES; number++) {
    const tess_scope scope = tess_scope_open(tight);
    drawn_move move = {TESS_SHAPE(12, 7, 30)};
    for (int axis = 0; axis < 3; axis++) move.shape.dims[axis] += draw_below(&seed, 13);
    move.source = draw_sharding(tight, &seed, move.shape, DRAW_ANY);
    move.target = draw_sharding(tight, &seed, move.shape, DRAW_ANY);
    run(&(trial){tight, number, move}, &seed);
    tess_scope_close(scope);
  }
  assert_ok(tess_finalize(tight));
}

SUITE_MAIN
