/* Which failure a message tells of: the first of a chain, and never one that was handled. */
#include <string.h>

#include "harness/suite.h"

static const char FIRST[] = "cannot be reshaped", OWN[] = "handed NULL";

static tess_array *square(void) {
  return tess_zeros(ctx, TESS_F32, TESS_SHAPE(2, 2), tess_sharding_split(ctx, 0));
}

static tess_array *fail_on(tess_array *x) { return tess_reshape(x, TESS_SHAPE(5)); }

static void assert_tells(const char *present, const char *absent) {
  CHECK(strstr(tess_last_error(), present) && !strstr(tess_last_error(), absent), "%s",
        tess_last_error());
}

TEST(a_chain_keeps_its_first_message) {
  tess_array *x = square();
  tess_array *end = tess_gelu(tess_linear(x, x, tess_add(x, fail_on(x))));
  assert_int_equal(tess_status_of(end), TESS_ERROR_ARGUMENT);
  assert_int_equal(tess_backward(end), TESS_ERROR_ARGUMENT);
  assert_int_equal(tess_agree(ctx, tess_last_status()), TESS_ERROR_ARGUMENT);
  assert_tells(FIRST, OWN);
}

TEST(a_chain_keeps_it_past_branches_that_succeed) {
  const tess_sharding *unknown = tess_sharding_parse(ctx, "named(ranks=2; other)");
  tess_array *x = square();
  assert_null(tess_add(square(), tess_reshard(x, unknown)));
  const char *message = tess_last_error(), *doubt = strstr(message, "if that failure was handled");
  assert_true(doubt && strstr(message, "\"other\"") && !strstr(doubt + 1, "if that"));
}

TEST(a_null_after_a_message_was_read_is_a_failure_of_its_own) {
  tess_array *x = square();
  assert_refused(!fail_on(x), FIRST);
  assert_null(tess_gelu(tess_linear(x, x, NULL)));
  assert_tells("tess_linear: a call was handed NULL", FIRST);

  tess_fail(TESS_ERROR_IO, "an old failure");
  assert_tells("old", OWN);
  assert_int_equal(tess_backward(NULL), TESS_ERROR_ARGUMENT);
  assert_tells(OWN, "old");
}

TEST(so_is_one_after_a_status_was_read_and_the_program_went_on) {
  assert_int_equal(tess_status_of(fail_on(square())), TESS_ERROR_ARGUMENT);
  tess_array *x = square();
  assert_null(tess_linear(x, x, NULL));
  assert_tells(OWN, FIRST);
}

static tess_array *logs_its_failure(tess_array *x, void *unused) {
  (void)unused;
  assert_refused(!fail_on(x), FIRST);
  return NULL;
}

TEST(a_callback_may_read_the_failure_that_it_returns) {
  assert_null(tess_gelu(tess_recompute(logs_its_failure, square(), NULL)));
  assert_tells(FIRST, OWN);
}

TEST(an_agreement_shares_the_message_of_its_status_alone) {
  tess_fail(TESS_ERROR_NOT_FOUND, "an old failure");
  assert_int_equal(tess_agree(ctx, rank == 1 ? TESS_ERROR_IO : TESS_OK), TESS_ERROR_IO);
  assert_tells("rank 1: a failure without a message", "old");

  tess_fail(TESS_ERROR_IO, "a logged failure");
  assert_tells("logged", OWN);
  assert_int_equal(tess_agree(ctx, TESS_ERROR_IO), TESS_ERROR_IO);
  assert_string_equal(tess_last_error(), "a logged failure");

  assert_made(square());
  assert_int_equal(tess_agree(ctx, TESS_ERROR_IO), TESS_ERROR_IO);
  assert_tells("without a message", "logged");
}

SUITE_MAIN
