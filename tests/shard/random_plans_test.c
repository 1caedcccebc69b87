/* Seeded random moves, each simulated on all its ranks. */
#include <tessera/plan.h>

#include "core/integer.h"
#include "core/shape.h"
#include "harness/check.h"
#include "shard/simulation.h"

typedef struct trial {
  tess_context *ctx;
  tess_topology *topology;
  uint64_t *seed;
} trial;

/* Nodes are runs of ranks, or take the ranks in turn. */
static trial begin_trial(uint64_t *seed) {
  static const int counts[] = {1, 2, 2, 3, 4, 4, 4, 5, 6, 6, 6, 7, 8, 8, 8, 9, 12, 12, 16, 24};
  const int ranks = counts[draw_below(seed, TESS_COUNT(counts))];
  const int divisor = 1 + (int)draw_below(seed, ranks);
  const bool in_runs = draw_below(seed, 3) > 0;
  int nodes[DRAW_MAX_RANKS];
  for (int rank = 0; rank < ranks; rank++) nodes[rank] = in_runs ? rank / divisor : rank % divisor;
  return (trial){tess_imagine(ranks, 0), tess_topology_create(nodes, ranks), seed};
}

static void end_trial(trial *ended) {
  tess_topology_free(ended->topology);
  assert_ok(tess_finalize(ended->ctx));
}

#define TRIAL(name, seed) __attribute__((cleanup(end_trial))) trial name = begin_trial(seed)

/* A price adds up the same pieces, and its least traffic comes from the tiles alone. */
static void check_price(const drawn_move *move, const outcome *result) {
  tess_price price = {.size = sizeof price};
  const tess_price_query query = {sizeof query, move->source.sharding, move->target.sharding,
                                  move->shape, TESS_U8};
  assert_ok(tess_price_move(&query, &price));
  assert_string_equal(price.pattern, tess_pattern_name(result->pattern));
  assert_int_equal(price.moved_bytes, result->moved);
  assert_int_equal(price.least_bytes, result->moved);
}

TEST(a_pair_swaps_small_terms_and_shares_large_ones) {
  tess_context *pair = tess_imagine(2, 0);
  tess_topology *topology = tess_topology_create((int[]){0, 0}, 2);
  const drawn_sharding terms = {
      tess_sharding_named(tess_mesh_create(pair, "x=2"), "partial(x)"), 2, TESS_SUM, {0, 1}};
  const drawn_sharding whole = {tess_sharding_replicated(pair), 1};
  for (int stages = 1; stages <= 2; stages++) {
    const tess_shape shape = TESS_SHAPE(stages == 1 ? 511 : 513, 513);
    const outcome result =
        simulate(hold_sharding(terms, shape), hold_sharding(whole, shape), topology);
    assert_int_equal(result.stage_count, stages);
    assert_int_equal(result.moved, 2 * tess_shape_count(shape));
  }
  tess_topology_free(topology);
  assert_ok(tess_finalize(pair));
}

TEST(random_reshards_are_exact_and_minimal) {
  uint64_t seed = 1;
  int seen[TESS_PATTERN_POINT_TO_POINT + 1] = {0}, native[TESS_PATTERN_POINT_TO_POINT + 1] = {0};
  int two_stages = 0;
  for (int i = 0; i < 20000; i++) {
    TRIAL(at, &seed);
    const drawn_move move = draw_move(at.ctx, &seed, DRAW_ANY);
    const outcome result = simulate(hold_sharding(move.source, move.shape),
                                    hold_sharding(move.target, move.shape), at.topology);
    check_price(&move, &result);
    seen[result.pattern]++;
    native[result.pattern] += result.grouped_ranks > 0;
    two_stages += result.stage_count == 2;
  }
  assert_true(two_stages > 500);
  for (tess_pattern pattern = 0; pattern <= TESS_PATTERN_POINT_TO_POINT; pattern++) {
    const bool collective = pattern > TESS_PATTERN_LOCAL && pattern < TESS_PATTERN_POINT_TO_POINT;
    CHECK(seen[pattern] >= 20 && (native[pattern] > 0) == collective, "%s: %d drawn, %d native",
          tess_pattern_name(pattern), seen[pattern], native[pattern]);
  }
}

/* Halos of up to twice the extent, or shifted and shrunken ranges. */
static void draw_windows(uint64_t *seed, const tess_spec *spec, int axis, int64_t extent,
                         tess_windows *windows) {
  const tess_split *split = &spec->splits[axis];
  const int64_t reach = draw_below(seed, 8) == 0 ? 2 * extent + 1 : 3;
  const int64_t before = draw_below(seed, 2 * reach) - reach / 2;
  const int64_t after = draw_below(seed, 2 * reach) - reach / 2;
  for (int part = 0; part < tess_split_parts(spec->mesh, split); part++) {
    const tess_range own = tess_split_range(spec->mesh, split, extent, part);
    windows->starts[part] = own.start - before;
    windows->stops[part] = tess_most(own.stop + after, windows->starts[part]);
  }
  windows->periodic = draw_below(seed, 2);
}

static holding *draw_windowed(const trial *at, drawn_sharding drawn, tess_shape shape) {
  int64_t starts[TESS_MAX_DIMS][DRAW_MAX_RANKS], stops[TESS_MAX_DIMS][DRAW_MAX_RANKS];
  tess_windows windows[TESS_MAX_DIMS] = {0};
  for (int i = 0; i < 2 && shape.ndim > 0; i++) {
    const int axis = (int)draw_below(at->seed, shape.ndim);
    windows[axis] = (tess_windows){starts[axis], stops[axis]};
    draw_windows(at->seed, &drawn.sharding->spec, axis, shape.dims[axis], &windows[axis]);
  }
  return hold_windows(drawn, shape, windows);
}

TEST(random_windows_get_their_halos_and_wrap_around) {
  uint64_t seed = 2;
  for (int i = 0; i < 3000;) {
    TRIAL(at, &seed);
    const drawn_move move = draw_move(at.ctx, &seed, DRAW_ANY);
    if (move.target.sharding->form != TESS_FORM_GRID) continue;
    const drawn_sharding source = i++ % 3 ? move.source : move.target;
    simulate(hold_sharding(source, move.shape), draw_windowed(&at, move.target, move.shape),
             at.topology);
  }
}

/* A file's stretches, unsorted: some are left out, some are on several ranks or twice on one, and
 * a target's may overlap. */
static holding *draw_stretches(const trial *at, tess_shape shape, bool overlapping) {
  const int64_t count = tess_shape_count(shape);
  TESS_AUTO_FREE tess_placed_box *boxes = NULL;
  int box_count = 0;
  for (int64_t stop = count, start; stop > 0; stop = start) {
    start = tess_most(0, stop - 1 - draw_below(at->seed, count / 3 + 1));
    const int64_t end = overlapping ? tess_least(count, stop + draw_below(at->seed, 3)) : stop;
    tess_box parts[TESS_MAX_RANGE_BOXES];
    const int part_count = tess_range_boxes(shape, start, end, parts);
    const int64_t copies = draw_below(at->seed, 3) ? 1 : draw_below(at->seed, 4);
    for (int64_t copy = 0; copy < copies; copy++) {
      const int rank = (int)draw_below(at->seed, at->topology->rank_count);
      for (int i = 0; i < part_count; i++) {
        *TESS_PUSH(boxes, box_count) = (tess_placed_box){parts[i], rank};
      }
    }
  }
  return hold_list(shape, boxes, box_count, at->topology->rank_count);
}

TEST(random_lists_are_sources_and_targets) {
  uint64_t seed = 3;
  for (int i = 0; i < 3000; i++) {
    TRIAL(at, &seed);
    const tess_shape shape = draw_shape(&seed);
    const drawn_sharding drawn = draw_sharding(at.ctx, &seed, shape, DRAW_ANY);
    holding *source = i % 2 ? hold_sharding(drawn, shape) : draw_stretches(&at, shape, false);
    holding *target;
    if (i % 2 || i % 8 == 0) {
      target = draw_stretches(&at, shape, i % 3 == 0);
    } else if (i % 8 == 2 && drawn.sharding->form == TESS_FORM_GRID) {
      target = draw_windowed(&at, drawn, shape);
    } else {
      target = hold_sharding(drawn, shape);
    }
    simulate(source, target, at.topology);
  }
}

UNIT_MAIN
