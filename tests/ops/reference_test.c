/* Every operation against its serial reference, and against operands that it must refuse. */
#include <string.h>

#include "ops/table.h"

SUITE_MAIN

static tess_dtype dtype_in_turn(unsigned dtypes, int turn) {
  turn %= __builtin_popcount(dtypes);
  while (turn-- > 0) dtypes &= dtypes - 1;
  return (tess_dtype)__builtin_ctz(dtypes);
}

static void compare(const operation *op) {
  FOR_TRIALS(op->name, op->family->trials) {
    const call c = draw_call(op, dtype_in_turn(op->dtypes, trial), one_in(3));
    tess_array *arrays[MOST_OPERANDS] = {0};
    spread_operands(&c, draw_bits(&trial_seed), arrays);
    const serial expected = op->family->reference(&c);
    expect_values(op->family->run(&c, arrays), &expected, op->roundings);
    if (one_in(4)) {
      const int operand = below(operand_count(op));
      expect_values(arrays[operand], &c.operands[operand], 0);
    }
  }
  tell("%s:", op->name);
  expect_identical_replicas();
}

TEST(every_operation_matches_its_reference_in_any_sharding) { for_each_operation(compare); }

static void spread_whole(const call *c, tess_array **arrays) {
  for (int i = 0; i < operand_count(c->operation); i++) {
    arrays[i] = spread(&c->operands[i], tess_sharding_replicated(ctx));
  }
}

static void expect_refusal(const call *c, tess_array *const *arrays, const char *words) {
  tess_fail(TESS_ERROR_IO, "an earlier failure");
  EXPECT(!c->operation->family->run(c, arrays), "it was not refused for \"%s\"", words);
  EXPECT(strstr(tess_last_error(), words), "\"%s\" is not in \"%s\"", words, tess_last_error());
}

static void refuse_each_operand(const operation *op) {
  FOR_TRIALS(op->name, 1) {
    const call c = draw_call(op, draw_dtype_among(op->dtypes), false);
    for (int i = 0; i < operand_count(op); i++) {
      tess_array *arrays[MOST_OPERANDS] = {0};
      spread_whole(&c, arrays);
      arrays[i] = NULL;
      expect_refusal(&c, arrays, "an earlier failure");
      arrays[i] = tess_zeros(ctx, c.operands[i].dtype, c.operands[i].shape,
                             tess_sharding_opaque(ctx, NULL));
      assert_made(arrays[i]);
      expect_refusal(&c, arrays, "opaque");
    }
  }
}

TEST(every_operation_passes_a_failure_on_and_refuses_an_opaque_array) {
  for_each_operation(refuse_each_operand);
}

static void refuse_dtypes(const operation *op) {
  FOR_TRIALS(op->name, 1) {
    tess_array *arrays[MOST_OPERANDS] = {0};
    call c = draw_call(op, draw_dtype_among(op->dtypes), false);
    const char *kinds = op->family->operands;
    for (int i = 0; kinds[i]; i++) {
      if (kinds[i] == 'v' && (strchr(kinds, 'v') == kinds + i || op->dtypes == BOOLS)) continue;
      spread_whole(&c, arrays);
      const tess_dtype other = c.dtype == TESS_F32 ? TESS_F64 : TESS_F32;
      arrays[i] = tess_cast(arrays[i], other);
      expect_refusal(&c, arrays, kinds[i] == 'v' ? "tess_cast" : tess_dtype_name(other));
    }
    FOR_DTYPES(dtype) {
      if (op->dtypes >> dtype & 1) continue;
      c.dtype = dtype;
      fill_operands(&c, false);
      spread_whole(&c, arrays);
      expect_refusal(&c, arrays, tess_dtype_name(dtype));
      expect_refusal(&c, arrays, op->name);
    }
  }
}

TEST(every_operation_names_a_dtype_that_it_does_not_take) { for_each_operation(refuse_dtypes); }
