/* Sums and gathers of six ranks on several nodes, which TESSERA_NODE makes of one machine. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "array/tiles.h"
#include "core/integer.h"
#include "core/shape.h"

enum { RANKS = 6, SMALL_CAP = 48 << 10 };

/* Each has the node of every rank. */
static const char *const layouts[] = {"000111", "010101", "001122", "012012",
                                      "000001", "011222", "011203"};

static tess_context *open_nodes(const char *layout, tess_init_options options) {
  assert_int_equal(ranks, RANKS);
  setenv("TESSERA_NODE", (char[]){layout[rank], 0}, 1);
  options.size = sizeof options;
  tess_context *nodes = tess_init(NULL, NULL, &options);
  assert_made(nodes);
  assert_non_null(nodes->comm->shared_memory);
  return nodes;
}

/* On the mesh x=3,y=2. */
typedef struct move {
  const char *from, *to;
  tess_shape shape;
  tess_dtype dtype;
  bool wraps;      /* the source is the caller's memory */
  bool is_inexact; /* its sums round, and so depend on their order */
} move;

static bool is_over(const move *m, char axis) {
  const char *partial = strstr(m->from, "partial");
  return partial && memchr(partial, axis, strcspn(partial, "m")) != NULL;
}

static int term_count(const move *m) {
  return (is_over(m, 'x') ? 3 : 1) * (is_over(m, 'y') ? 2 : 1);
}

static int own_term(const move *m) {
  return is_over(m, 'x') ? (is_over(m, 'y') ? rank : rank / 2) : (is_over(m, 'y') ? rank % 2 : 0);
}

/* Every dtype here holds an exact one. */
static float term_at(const move *m, int term, int64_t index) {
  const int64_t whole = (index * 73 + index / 251 * (term + 1) + term * INT64_C(101)) % 256;
  return m->is_inexact ? (float)whole / (float)(7 + term) : (float)whole;
}

static float expected_at(const move *m, int64_t index) {
  const bool is_maximum = strstr(m->from, "max") != NULL;
  float result = 0;
  for (int term = 0; term < term_count(m); term++) {
    const float value = term_at(m, term, index);
    result = is_maximum ? fmaxf(result, value) : result + value;
  }
  if (m->dtype != TESS_BF16 || result < 256) return result;
  const float spacing = ldexpf(1, ilogbf(result) - 7);
  return rintf(result / spacing) * spacing;
}

static void convert(void *result, tess_dtype to, void *values, tess_dtype from, int64_t count) {
  ctx->device->host_kernels->convert(
      NULL, &(tess_convert){from, to, TESS_SHAPE(count), result, {values, {1}}});
}

typedef struct outcome {
  int64_t sent_by_node[RANKS]; /* to other nodes */
  int64_t scratch_bytes;
  uint64_t hash; /* of this rank's result */
} outcome;

static void check_values(const move *m, tess_array *result, void *tile) {
  TESS_AUTO_FREE float *values = TESS_NEW(float, result->count);
  convert(values, TESS_F32, tile, m->dtype, result->count);
  for (int64_t i = 0; i < result->count; i++) {
    const float expected = expected_at(m, global_index(result, i));
    CHECK(is_close(values[i], expected, m->is_inexact ? 1e-6 : 0),
          "%s to %s: element %" PRId64 " is %g, not %g", m->from, m->to, i, values[i], expected);
  }
}

/* It checks the values, and that the price is what the counters say. */
static outcome run(tess_context *nodes, move m) {
  const tess_scope scope = tess_scope_open(nodes);
  tess_mesh *mesh = tess_mesh_create(nodes, "x=3,y=2");
  tess_sharding *from = tess_sharding_named(mesh, m.from), *to = tess_sharding_named(mesh, m.to);
  const tess_array *place = tess_array_create_together(nodes, m.dtype, m.shape, from);
  TESS_AUTO_FREE float *terms = TESS_NEW(float, place->count + 1);
  TESS_AUTO_FREE float *memory = TESS_NEW(float, place->count + 1);
  const int term = own_term(&m);
  for (int64_t i = 0; i < place->count; i++) terms[i] = term_at(&m, term, global_index(place, i));
  convert(memory, m.dtype, terms, TESS_F32, place->count);
  tess_array *source = tess_from_tile(nodes, m.dtype, m.shape, memory, from,
                                      TESS_OPTIONS(tess_tile_options, .wrap = m.wraps));
  assert_made(source);

  tess_counters before = {.size = sizeof before}, after = before;
  assert_ok(tess_reset_peak(nodes));
  assert_ok(tess_read_counters(nodes, &before));
  tess_array *result = tess_reshard(source, to);
  assert_made(result);
  assert_ok(tess_read_counters(nodes, &after));
  TESS_AUTO_FREE void *tile = copy_of_tile(result);
  check_values(&m, result, tile);

  tess_rank_price price = {.size = sizeof price};
  assert_ok(
      tess_price_rank(TESS_OPTIONS(tess_price_query, from, to, m.shape, m.dtype), rank, &price));
  const int64_t sent = after.sent_bytes - before.sent_bytes;
  assert_int_equal(price.sent_bytes, sent);
  assert_int_equal(price.received_bytes, after.received_bytes - before.received_bytes);
  outcome found = {.scratch_bytes = after.peak_bytes - after.live_bytes,
                   .hash = XXH3_64bits(tile, (size_t)(result->count * tess_dtype_size(m.dtype)))};
  int64_t priced[RANKS] = {0};
  priced[nodes->topology->nodes[rank]] = price.crossing_bytes;
  found.sent_by_node[nodes->topology->nodes[rank]] =
      sent - (after.shared_bytes - before.shared_bytes);
  tess_comm_all_reduce(ctx->comm, priced, RANKS, TESS_SUM);
  tess_comm_all_reduce(ctx->comm, found.sent_by_node, RANKS, TESS_SUM);
  /* All that a native collective moves counts as MPI's, wherever it goes. */
  if (most_over_ranks(after.native_moves - before.native_moves) == 0) {
    assert_memory_equal(priced, found.sent_by_node, sizeof priced);
  }
  tess_scope_close(scope);
  return found;
}

static double busiest_node(const outcome *found) {
  int64_t most = 0;
  for (int node = 0; node < RANKS; node++) most = tess_most(most, found->sent_by_node[node]);
  return (double)most;
}

static double all_nodes(const outcome *found) {
  int64_t total = 0;
  for (int node = 0; node < RANKS; node++) total += found->sent_by_node[node];
  return (double)total;
}

static void check_nodes_send_once(const char *layout) {
  tess_context *nodes = open_nodes(layout, (tess_init_options){0});
  const tess_shape shape = TESS_SHAPE(5, 3301);
  const double count = nodes->topology->node_count, bytes = 4.0 * (double)tess_shape_count(shape);
  const double ring = 2 * (count - 1) / count * bytes;
  outcome found = run(nodes, (move){"partial(x,y)", "_", shape, TESS_F32});
  printf("on nodes %s, the busiest sends %.4f x 2 (K - 1) / K\n", layout,
         busiest_node(&found) / ring);
  assert_true(busiest_node(&found) <= 1.05 * ring);
  found = run(nodes, (move){"partial(x,y)", "_", shape, TESS_BF16});
  assert_true(busiest_node(&found) <= 1.05 * ring * (4 + 2) / (4 + 4)); /* node sums are f32 */
  found = run(nodes, (move){"partial(x,y)", "x*y", shape, TESS_F32});   /* one tile is empty */
  assert_true(all_nodes(&found) == (count - 1) * bytes);
  found = run(nodes, (move){"x*y", "_", shape, TESS_F32});
  assert_true(all_nodes(&found) == (count - 1) * bytes);
  assert_ok(tess_finalize(nodes));
}

TEST(a_node_sends_what_one_rank_of_a_ring_would) {
  for (int i = 0; i < COUNT(layouts); i++) check_nodes_send_once(layouts[i]);
}

/* The two groups along x each span all the nodes. On 000111 they have different terms on each. */
TEST(so_it_does_for_the_groups_of_a_mesh_and_their_twins) {
  const char *const spanned[] = {"000111", "001122"};
  const tess_shape shape = TESS_SHAPE(11, 3301);
  for (int i = 0; i < COUNT(spanned); i++) {
    tess_context *nodes = open_nodes(spanned[i], (tess_init_options){0});
    const double count = nodes->topology->node_count, bytes = 4.0 * (double)tess_shape_count(shape);
    const move sums[] = {{"y partial(x)", "y", shape, TESS_F32},
                         {"partial(x)", "_", shape, TESS_F32},
                         {"partial(x,y)", "y", shape, TESS_F32}};
    for (int j = 0; j < COUNT(sums); j++) {
      const outcome found = run(nodes, sums[j]);
      assert_true(busiest_node(&found) <= 1.05 * 2 * (count - 1) / count * bytes);
    }
    const outcome found = run(nodes, (move){"x", "_", shape, TESS_F32});
    assert_true(all_nodes(&found) == (count - 1) * bytes);
    assert_ok(tess_finalize(nodes));
  }
}

TEST(any_sum_or_gather_is_right_and_keeps_its_scratch_under_the_cap) {
  const char *const specs[][2] = {{"partial(x,y)", "_"},
                                  {"partial(x,y)", "_,y*x"},
                                  {"partial(x,y)", "x,y"},
                                  {"partial(x,y)", "_,x"},
                                  {"partial(x,y)", "y"},
                                  {"partial(x,y,max)", "_"},
                                  {"partial(x)", "_"},
                                  {"partial(x)", "x[1,0,1]"},
                                  {"partial(y)", "_"},
                                  {"_,y partial(x)", "x,y"},
                                  {"_,y*x", "_"},
                                  {"x,y", "_,y"},
                                  {"_,x", "_"},
                                  {"y", "_"}};
  const tess_dtype dtypes[] = {TESS_F32, TESS_BF16, TESS_F16, TESS_I32};
  uint64_t seed = 1;
  for (int i = 0; i < COUNT(layouts); i++) {
    tess_context *nodes =
        open_nodes(layouts[i], (tess_init_options){.scratch_bytes = SMALL_CAP, .check = i % 2});
    for (int j = 0; j < COUNT(specs); j++) {
      const bool is_halved =
          strncmp(specs[j][0], "_,y ", 4) == 0 || strcmp(specs[j][0], "x,y") == 0;
      move m = {specs[j][0], specs[j][1],
                TESS_SHAPE(2, (is_halved ? 16400 : 8200) + draw_below(&seed, 99))};
      m.dtype = dtypes[draw_below(&seed, COUNT(dtypes))];
      m.wraps = draw_below(&seed, 2);
      const outcome found = run(nodes, m);
      CHECK(found.scratch_bytes <= SMALL_CAP, "%s to %s took %" PRId64 " bytes", m.from, m.to,
            found.scratch_bytes);
    }
    assert_ok(tess_finalize(nodes));
  }
}

/* On 000001 one twin along x lies within a node, and the other does not. */
TEST(replicas_get_the_same_bits_and_in_reproducible_mode_those_of_one_node) {
  const move sums[] = {{"partial(x,y)", "_", TESS_SHAPE(16411), TESS_F32, .is_inexact = true},
                       {"partial(x)", "_", TESS_SHAPE(16411), TESS_F32, .is_inexact = true}};
  uint64_t on_one_node[COUNT(sums)];
  tess_context *nodes = open_nodes("000000", (tess_init_options){.reproducible = 1});
  for (int j = 0; j < COUNT(sums); j++) on_one_node[j] = run(nodes, sums[j]).hash;
  assert_ok(tess_finalize(nodes));
  for (int i = 0; i < COUNT(layouts) + 2; i++) {
    const bool reproducible = i >= COUNT(layouts);
    nodes =
        open_nodes(layouts[i % COUNT(layouts)], (tess_init_options){.reproducible = reproducible});
    for (int j = 0; j < COUNT(sums); j++) {
      const uint64_t hash = run(nodes, sums[j]).hash;
      assert_true(tess_comm_alike(ctx->comm, hash));
      if (reproducible) assert_true(hash == on_one_node[j]);
    }
    assert_ok(tess_finalize(nodes));
  }
}

TEST(moves_that_are_begun_together_all_arrive) {
  tess_context *nodes = open_nodes("011222", (tess_init_options){.scratch_bytes = SMALL_CAP});
  tess_array *terms = iota_terms(nodes, TESS_SHAPE(130, 131));
  tess_array *rows = tess_iota(nodes, TESS_F32, terms->shape, tess_sharding_split(nodes, 0));
  tess_array *sum = tess_reshard_begin(terms, tess_sharding_replicated(nodes));
  tess_array *gathered = tess_reshard_begin(rows, tess_sharding_replicated(nodes));
  tess_array *scattered = tess_reshard_begin(terms, tess_sharding_split(nodes, 1));
  assert_ramp(scattered, RANKS, 0);
  assert_iota(gathered);
  assert_ramp(sum, RANKS, 0);
  assert_ok(tess_finalize(nodes));
}

TEST(a_gather_reaches_the_host_of_each_rank_that_asks_for_it) {
  enum { ROWS = 600, COLUMNS = 131 };
  tess_context *nodes = open_nodes("001122", (tess_init_options){0});
  tess_array *rows =
      tess_iota(nodes, TESS_F32, TESS_SHAPE(ROWS, COLUMNS), tess_sharding_split(nodes, 0));
  TESS_AUTO_FREE float *values = TESS_NEW(float, (int64_t)ROWS *COLUMNS);
  for (int silent = -1; silent < 2; silent++) {
    memset(values, 0, sizeof *values * ROWS * COLUMNS);
    const tess_status status =
        tess_to_host(rows, rank == silent ? NULL : values, sizeof *values * ROWS * COLUMNS);
    if (rank == silent) continue;
    assert_ok(status);
    for (int i = 0; i < ROWS * COLUMNS; i++) CHECK(values[i] == (float)i, "element %d", i);
  }
  assert_ok(tess_finalize(nodes));
}

/* Rank 1 gives memory that is not aligned, and so it alone needs a copy of the whole. */
TEST(a_gather_lands_straight_in_the_callers_memory_and_crosses_once_for_each_node) {
  enum { LENGTH = 600 * 131, BYTES = LENGTH * sizeof(float) };
  tess_context *nodes = open_nodes("001122", (tess_init_options){0});
  tess_array *rows = tess_iota(nodes, TESS_F32, TESS_SHAPE(LENGTH), tess_sharding_split(nodes, 0));
  TESS_AUTO_FREE char *memory = TESS_NEW(char, BYTES + 1);
  char *values = memory + (rank == 1);
  tess_counters after = {.size = sizeof after};
  assert_ok(tess_reset_peak(nodes));
  assert_ok(tess_to_host(rows, values, BYTES));
  assert_ok(tess_read_counters(nodes, &after));
  for (int i = 0; i < LENGTH; i++) {
    float value;
    memcpy(&value, values + i * sizeof value, sizeof value);
    CHECK(value == (float)i, "element %d", i);
  }
  assert_int_equal(after.peak_bytes - after.live_bytes >= BYTES, rank == 1);
  assert_int_equal(total_over_ranks(after.mpi_bytes), 2 * BYTES);
  assert_ok(tess_finalize(nodes));
}

TEST(some_ranks_sum_a_transposed_view_into_the_callers_memory) {
  enum { ROWS = 131, COLUMNS = 130, TERMS = 5 };
  tess_context *nodes = open_nodes("001122", (tess_init_options){.scratch_bytes = SMALL_CAP});
  TESS_AUTO_FREE float *by_columns = TESS_NEW(float, (int64_t)ROWS *COLUMNS);
  TESS_AUTO_FREE float *memory = TESS_NEW(float, (int64_t)ROWS *COLUMNS);
  for (int i = 0; i < ROWS * COLUMNS; i++) by_columns[i % COLUMNS * ROWS + i / COLUMNS] = (float)i;
  tess_array *terms =
      tess_from_tile(nodes, TESS_F32, TESS_SHAPE(ROWS, COLUMNS), by_columns,
                     tess_sharding_parse(nodes, "named(x=5; partial(x)) on 5,0,3,4,1"),
                     TESS_OPTIONS(tess_tile_options, .strides = (int64_t[]){1, ROWS}, .wrap = 1));
  tess_array *sum = tess_from_tile(nodes, TESS_F32, TESS_SHAPE(ROWS, COLUMNS), memory,
                                   tess_sharding_parse(nodes, "named(x=5; _) on 5,0,3,4,1"),
                                   TESS_OPTIONS(tess_tile_options, .wrap = 1));
  assert_ok(tess_reshard_into(sum, terms));
  assert_ramp(sum, TERMS, 0);
  assert_int_equal(total_over_ranks(nodes->counters.mpi_bytes),
                   sizeof(float) * 2 * 2 * ROWS * COLUMNS);
  assert_ok(tess_finalize(nodes));
}

SUITE_MAIN
