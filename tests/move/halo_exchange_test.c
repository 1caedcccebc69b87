/* Halo exchanges in the caller's ghost cells. Each rank checks every byte of its own memory. */
#include <stdio.h>
#include <string.h>

#include "move/blocks.h"

enum { CASES = 60, UNTOUCHED = 0x5a };

/* `padded` is the memory of `interior` and of all its ghost cells. */
typedef struct ghosted_block {
  test_block padded;
  tess_box interior;
  int field;
} ghosted_block;

typedef struct drawn_fields {
  tess_state *state;
  tess_ghost_options options;
  TESS_VECTOR(ghosted_block) blocks; /* this rank's */
} drawn_fields;

typedef struct drawn_field {
  int number;
  tess_dtype dtype;
  tess_shape shape;
} drawn_field;

static void add_ghosted(drawn_fields *fields, drawn_field field, tess_box box, uint64_t *seed) {
  tess_box grown = box;
  for (int axis = 0; axis < box.shape.ndim; axis++) {
    grown.origin[axis] -= fields->options.before[axis];
    grown.shape.dims[axis] += fields->options.before[axis] + fields->options.after[axis];
  }
  ghosted_block *block = TESS_APPEND(fields->blocks);
  *block = (ghosted_block){make_block(field.dtype, field.shape, grown, seed), box, field.number};
  test_block inner = block->padded;
  inner.box = box;
  for (int axis = 0; axis < box.shape.ndim && tess_shape_count(box.shape) > 0; axis++)
    inner.first += fields->options.before[axis] * inner.strides[axis];
  char name[24];
  snprintf(name, sizeof name, "field/%d", field.number);
  assert_ok(add_block(fields->state, name, &inner));
}

/* Cuts a box at random, and gives each part to one rank or to two. */
static void draw_blocks(drawn_fields *fields, drawn_field field, tess_box box, int depth,
                        uint64_t *seed) {
  if (depth > 0 && draw_below(seed, 6) > 0) {
    const tess_box rest = cut_at_random(&box, seed);
    draw_blocks(fields, field, box, depth - 1, seed);
    draw_blocks(fields, field, rest, depth - 1, seed);
    return;
  }
  for (int replicas = draw_below(seed, 5) == 0 ? 2 : 1; replicas > 0; replicas--) {
    uint64_t own_seed = draw_bits(seed);
    if (draw_below(seed, ranks) == rank) add_ghosted(fields, field, box, &own_seed);
  }
}

/* A field is often cut as the one before it, and else has a shape and blocks of its own. */
static drawn_fields draw_fields(uint64_t *seed) {
  static const tess_dtype dtypes[] = {TESS_U8, TESS_BF16, TESS_F32, TESS_F64};
  drawn_fields fields = {tess_state_create(ctx), {sizeof fields.options}};
  const int ndim = 1 + (int)draw_below(seed, 3);
  fields.options.corners = draw_below(seed, 2);
  for (int axis = 0; axis < ndim; axis++) {
    fields.options.before[axis] = draw_below(seed, ndim == 3 ? 3 : 6);
    fields.options.after[axis] = draw_below(seed, ndim == 3 ? 3 : 6);
    fields.options.periodic[axis] = draw_below(seed, 2);
  }
  uint64_t layout = draw_bits(seed);
  for (int number = (int)draw_below(seed, 3); number >= 0; number--) {
    if (draw_below(seed, 2) == 0) layout = draw_bits(seed);
    uint64_t cuts = layout;
    drawn_field field = {number, dtypes[draw_below(seed, COUNT(dtypes))], {ndim}};
    for (int axis = 0; axis < ndim; axis++)
      field.shape.dims[axis] = 1 + draw_below(&cuts, ndim == 1 ? 40 : 9);
    draw_blocks(&fields, field, (tess_box){field.shape}, 4, &cuts);
  }
  return fields;
}

/* The block's memory before an exchange, or as it must be after one. */
static char *expected_memory(const ghosted_block *block, const tess_ghost_options *options,
                             int64_t shift, bool exchanged) {
  const test_block *padded = &block->padded;
  const tess_shape shape = padded->box.shape;
  const int64_t size = tess_dtype_size(padded->dtype);
  char *memory = tess_allocate(padded->count, (size_t)size);
  memset(memory, UNTOUCHED, (size_t)(padded->count * size));
  if (tess_shape_count(block->interior.shape) == 0) return memory;
  for (int64_t i = 0; i < tess_shape_count(shape); i++) {
    int64_t rest = i, place = padded->first, index = 0, unit = 1;
    int axes_outside = 0;
    bool beyond_wall = false;
    for (int axis = shape.ndim - 1; axis >= 0; rest /= shape.dims[axis--]) {
      const int64_t extent = padded->global_shape.dims[axis], first = block->interior.origin[axis];
      const int64_t at = padded->box.origin[axis] + rest % shape.dims[axis];
      axes_outside += at < first || at >= first + block->interior.shape.dims[axis];
      beyond_wall |= !options->periodic[axis] && (at < 0 || at >= extent);
      place += rest % shape.dims[axis] * padded->strides[axis];
      index += (at + 8 * extent) % extent * unit;
      unit *= extent;
    }
    const bool is_filled = exchanged && !beyond_wall && (axes_outside == 1 || options->corners);
    if (axes_outside == 0 || is_filled)
      store_element(padded->dtype, memory + place * size, index, shift + block->field);
  }
  return memory;
}

static void fill_interiors(const drawn_fields *fields, int64_t shift) {
  for (int64_t i = 0; i < fields->blocks.count; i++) {
    const ghosted_block *block = &fields->blocks.items[i];
    TESS_AUTO_FREE char *values = expected_memory(block, &fields->options, shift, false);
    write_memory(&block->padded, values);
  }
}

static void check_ghosts(const drawn_fields *fields, int64_t shift) {
  for (int64_t i = 0; i < fields->blocks.count; i++) {
    const ghosted_block *block = &fields->blocks.items[i];
    TESS_AUTO_FREE char *values = expected_memory(block, &fields->options, shift, true);
    check_memory(&block->padded, values);
  }
}

/* Two exchanges are under way at once, and end in the other order. */
static void run_cases(uint64_t seed, int64_t scratch_bytes) {
  const int64_t usual = ctx->settings.scratch_bytes;
  ctx->settings.scratch_bytes = scratch_bytes;
  for (int i = 0; i < CASES; i += 2) {
    const tess_scope scope = tess_scope_open(ctx);
    drawn_fields one = draw_fields(&seed);
    drawn_fields other = draw_fields(&seed);
    tess_transfer *first = tess_transfer_create_halo(one.state, &one.options);
    assert_made(first);
    tess_transfer *second = tess_transfer_create_halo(other.state, &other.options);
    assert_made(second);
    fill_interiors(&one, 0);
    assert_ok(tess_transfer_run(first));
    check_ghosts(&one, 0);

    fill_interiors(&one, 20);
    fill_interiors(&other, 40);
    assert_ok(tess_transfer_begin(first));
    assert_ok(tess_transfer_begin(second));
    assert_ok(tess_transfer_end(second));
    check_ghosts(&other, 40);
    assert_ok(tess_transfer_end(first));
    check_ghosts(&one, 20);
    free(one.blocks.items);
    free(other.blocks.items);
    tess_scope_close(scope);
  }
  ctx->settings.scratch_bytes = usual;
}

TEST(ghost_cells_get_the_values_at_their_indices_and_nothing_else_changes) {
  run_cases(1, 1 << 24);
}

TEST(ghost_cells_are_filled_under_the_least_scratch_cap) { run_cases(2, 4096); }

enum { ROWS = 4, COLUMNS = 6 };
static double grid[2][ROWS + 2][COLUMNS + 2];

/* Each rank has ROWS rows. */
static tess_status add_rows(tess_state *state, const char *name, double *first, int64_t stride) {
  return tess_state_add_block(
      state, name,
      TESS_OPTIONS(tess_block, TESS_F64, TESS_SHAPE((int64_t)ROWS * ranks, COLUMNS),
                   TESS_SHAPE(ROWS, COLUMNS), {(int64_t)ROWS * rank}, first,
                   (int64_t[]){stride, 1}));
}

static tess_state *rows_with_stride(int64_t stride) {
  tess_state *state = tess_state_create(ctx);
  assert_ok(add_rows(state, "u", &grid[0][1][1], stride));
  return state;
}

static const tess_ghost_options TORUS = {sizeof TORUS, {1, 1}, {1, 1}, {1, 1}};

TEST(an_exchange_is_one_move_that_sends_the_faces_alone) {
  tess_state *state = rows_with_stride(COLUMNS + 2);
  assert_ok(add_rows(state, "v", &grid[1][1][1], COLUMNS + 2));
  int64_t step = 0;
  tess_bytes notes = {0};
  assert_ok(tess_state_add_integer(state, "step", &step)); /* both are passed over */
  assert_ok(tess_state_add_bytes(state, "notes", &notes));
  tess_transfer *exchange = tess_transfer_create_halo(state, &TORUS);
  const tess_counters before = counters_now();
  assert_ok(tess_transfer_run(exchange));
  const tess_counters after = counters_now();
  assert_int_equal(after.moves - before.moves, 1);
  assert_int_equal(after.plans_made, before.plans_made);
  assert_int_equal(after.sent_bytes - before.sent_bytes,
                   ranks > 1 ? sizeof(double) * COLUMNS * 2 * 2 : 0);
}

TEST(strides_without_room_for_ghost_cells_on_one_rank_are_refused_on_all) {
  tess_state *state = rows_with_stride(rank == ranks - 1 ? COLUMNS + 1 : COLUMNS + 2);
  assert_refused(!tess_transfer_create_halo(state, &TORUS),
                 "the strides [7, 1] of a block leave no room for its ghost cells: with them its "
                 "shape is [6, 8], so the stride of axis 0 must be at least 8");
}

TEST(a_block_needs_no_memory_beyond_a_wall) {
  const tess_ghost_options tube = {sizeof tube, {1, 1}, {1, 1}, {1, 0}, .corners = 1};
  double cells[ROWS + 2][COLUMNS] = {0};
  for (int row = 0; row < ROWS; row++) cells[1 + row][0] = rank * ROWS + row + 1;
  tess_state *state = tess_state_create(ctx);
  assert_ok(add_rows(state, "u", cells[1], COLUMNS));
  assert_ok(tess_transfer_run(tess_transfer_create_halo(state, &tube)));
  assert_close(cells[0][0], rank == 0 ? ROWS * ranks : rank * ROWS, 0);
  assert_close(cells[ROWS + 1][0], (rank + 1) % ranks * ROWS + 1, 0);
}

TEST(ghost_cells_that_lie_in_another_field_are_refused) {
  tess_state *state = rows_with_stride(COLUMNS + 2);
  double *next = rank == ranks - 1 ? &grid[1][0][1] : &grid[1][1][1];
  assert_ok(add_rows(state, "v", next, COLUMNS + 2));
  assert_refused(!tess_transfer_create_halo(state, &TORUS),
                 "with their ghost cells, a block of \"u\" and a block of \"v\" share memory");
}

TEST(overlapping_blocks_of_a_field_are_refused_on_every_rank) {
  tess_state *state = rows_with_stride(COLUMNS + 2);
  const tess_block *extra =
      TESS_OPTIONS(tess_block, TESS_F64, TESS_SHAPE((int64_t)ROWS * ranks, COLUMNS),
                   TESS_SHAPE(1, 2), {1, 1}, &grid[1][1][1]);
  if (rank == ranks - 1) assert_ok(tess_state_add_block(state, "u", extra));
  assert_refused(!tess_transfer_create_halo(state, &TORUS), "two blocks of \"u\" overlap");
}

TEST(bad_halo_options_on_one_rank_are_refused_on_all) {
  tess_state *state = rows_with_stride(COLUMNS + 2);
  tess_ghost_options options = TORUS;
  options.after[1] = rank == ranks - 1 ? -1 : 1;
  assert_refused(!tess_transfer_create_halo(state, &options), "not 1 and -1 as along axis 1");
  options = TORUS;
  options.before[2] = 1;
  assert_refused(!tess_transfer_create_halo(state, &options),
                 "it has 2 axes, and the halo has a width along axis 2");
  options = TORUS;
  options.before[0] = INT32_MAX;
  assert_refused(!tess_transfer_create_halo(state, &options), "more than 65536 periodic copies");
  if (ranks == 1) return;
  options = TORUS;
  options.periodic[0] = rank != 0;
  assert_refused(!tess_transfer_create_halo(state, &options), "the ranks give different options");
}

TEST(arrays_that_cannot_have_the_halo_are_refused) {
  tess_state *state = rows_with_stride(COLUMNS + 2);
  const tess_block *list =
      TESS_OPTIONS(tess_block, TESS_F64, TESS_SHAPE(3), TESS_SHAPE(3), .data = grid[1]);
  if (rank == 0) assert_ok(tess_state_add_block(state, "weights", list));
  assert_refused(!tess_transfer_create_halo(state, &TORUS),
                 "\"weights\": its number of axes is 1, and that of \"u\" is 2: plan the exchange");
  state = rows_with_stride(COLUMNS + 2);
  tess_array *array = tess_zeros(ctx, TESS_F64, TESS_SHAPE(2, 2), tess_sharding_replicated(ctx));
  assert_ok(tess_state_add(state, "array", array));
  assert_refused(!tess_transfer_create_halo(state, &TORUS), "\"array\" is a Tessera array");
}

TEST(begins_and_ends_must_alternate) {
  tess_transfer *exchange = tess_transfer_create_halo(rows_with_stride(COLUMNS + 2), &TORUS);
  assert_refused(tess_transfer_end(exchange) != TESS_OK, "not under way");
  assert_ok(tess_transfer_begin(exchange));
  assert_refused(tess_transfer_begin(exchange) != TESS_OK, "call tess_transfer_end first");
  assert_refused(tess_transfer_run(exchange) != TESS_OK, "call tess_transfer_end first");
  assert_ok(tess_transfer_end(exchange));
  assert_ok(tess_transfer_run(exchange));
}
