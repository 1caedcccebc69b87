/* The bytes that each operation moves, both ways, and the tiles of its result. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ops/directed.h"
#include "ops/table.h"

/* Reads "48x36 " off the front. */
static tess_shape read_shape(const char **text) {
  tess_shape shape = TESS_SCALAR;
  char *end = NULL;
  do {
    shape.dims[shape.ndim++] = strtoll(*text, &end, 10);
    *text = end + 1;
  } while (*end == 'x');
  return shape;
}

static int64_t price_of_moves(const char *const *moves, int most) {
  int64_t bytes = 0;
  for (int i = 0; i < most && moves[i]; i++) {
    const char *from = moves[i];
    const tess_shape shape = read_shape(&from);
    const char *to = strchr(from, '>');
    bytes += price_of(shape, memcpy(trial_memory(to - from + 1), from, to - from), to + 1);
  }
  return bytes;
}

static void expect_within(int64_t allowed, const char *pass) {
  const int64_t moved = bytes_moved();
  EXPECT(moved <= allowed, "the %s pass moved %" PRId64 " bytes, and may move %" PRId64, pass,
         moved, allowed);
}

static const operation *op;
static const budget *limit;

static void hold_to_budget(void) {
  call c = {op, op->dtypes == BOOLS ? TESS_BOOL : TESS_F32, limit->with, .most_index = 4};
  const int count = operand_count(op);
  const char *specs[MOST_OPERANDS] = {0};
  for (int i = 0; i < count; i++) {
    tell(" (%s)", specs[i] = limit->operands[i]);
    c.operands[i].shape = read_shape(&specs[i]);
  }
  fill_operands(&c, false);
  tess_array *arrays[MOST_OPERANDS] = {0};
  int64_t gathering = 0;
  for (int i = 0; i < count; i++) {
    arrays[i] = spread(&c.operands[i], spec(specs[i]));
    gathering += price_of(c.operands[i].shape, specs[i], "");
    if (c.operands[i].dtype == TESS_F32) assert_ok(tess_track(arrays[i]));
  }
  const int passes = op->traits & TWO_PASSES ? 2 : 1;
  const int64_t beside = limit->elements * (int64_t)sizeof(float);
  const int64_t forward = passes * price_of_moves(limit->forward, COUNT(limit->forward));
  const int64_t backward = passes * price_of_moves(limit->backward, COUNT(limit->backward));
  EXPECT(tess_mesh_axis_size(mesh, "x") < 3 || 3 * (forward + beside) < 2 * gathering,
         "the budget is too near the cost of gathering everything");

  bytes_moved();
  const int64_t live = counters_now().live_bytes;
  tess_array *result = op->family->run(&c, arrays);
  EXPECT(!(op->traits & IS_VIEW) || beside > 0 || counters_now().live_bytes <= live, "it copied");
  if (is_pending(result)) reduced(result);
  expect_within(forward + beside, "forward");
  if (limit->result) expect_tiles(result, spec(limit->result));
  const serial expected = op->family->reference(&c);
  expect_values(result, &expected, op->roundings);
  if (!tess_dtype_is_float(expected.dtype)) return;

  bytes_moved();
  EXPECT(tess_backward(total(result)) == TESS_OK, "%s", tess_last_error());
  for (int i = 0; i < count; i++) {
    if (c.operands[i].dtype == TESS_F32) reduced(tess_grad(arrays[i]));
  }
  expect_within(backward + beside, "backward");
}

static void hold_to_budgets(const operation *next) {
  op = next;
  CHECK(op->family->budgets->operands[0], "%s has no budget", op->name);
  for (limit = op->family->budgets; limit->operands[0]; limit++) {
    on_each_mesh(op->name, hold_to_budget);
  }
}

TEST(every_operation_keeps_to_its_budgets) { for_each_operation(hold_to_budgets); }
