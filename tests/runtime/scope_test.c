/* Scopes own handles, and a failure passes down a chain of calls. */
#include <string.h>

#include "array/tiles.h"

enum { TILE_BYTES = 1024 };

static tess_array *one_tile(void) {
  return tess_iota(ctx, TESS_F32, TESS_SHAPE(TILE_BYTES / 4), tess_sharding_replicated(ctx));
}

static int64_t live_tiles(void) { return counters_now().live_bytes / TILE_BYTES; }

TEST(a_scope_frees_its_handles_and_those_of_scopes_left_open) {
  const int64_t before = live_tiles();
  const tess_scope outer = tess_scope_open(ctx);
  one_tile();
  const tess_scope inner = tess_scope_open(ctx);
  one_tile();
  assert_int_equal(live_tiles(), before + 2);
  tess_scope_close(outer);
  assert_int_equal(live_tiles(), before);

  tess_scope_open(ctx);
  tess_array *later = one_tile();
  tess_scope_close(inner);
  tess_scope_close(outer);
  assert_iota(later);
}

TEST(a_yielded_array_keeps_its_sharding_and_goes_with_the_enclosing_scope) {
  const int64_t before = live_tiles();
  const tess_scope outer = tess_scope_open(ctx);
  const tess_scope inner = tess_scope_open(ctx);
  one_tile();
  tess_array *result = tess_scope_yield(inner, one_tile());
  assert_int_equal(live_tiles(), before + 1);
  assert_iota(tess_reshard(result, tess_array_sharding(result)));
  tess_scope_close(outer);
  assert_int_equal(live_tiles(), before);
}

TEST(yielding_an_outer_array_or_none_takes_nothing_from_its_owner) {
  tess_array *outer = one_tile();
  const tess_scope middle = tess_scope_open(ctx);
  assert_ptr_equal(tess_scope_yield(tess_scope_open(ctx), outer), outer);
  assert_null(tess_scope_yield(middle, NULL));
  assert_iota(outer);
}

TEST(a_kept_handle_lasts_until_it_is_released) {
  const int64_t before = live_tiles();
  const tess_scope scope = tess_scope_open(ctx);
  tess_array *kept = one_tile();
  tess_mesh *mesh = tess_mesh_create(ctx, "x=-1");
  assert_ok(tess_keep(kept));
  assert_ok(tess_keep(kept));
  assert_ok(tess_keep(mesh));
  tess_scope_close(scope);
  tess_sharding *rows = tess_sharding_named(mesh, "x");
  tess_release(mesh);
  tess_array *moved = tess_reshard(kept, rows);
  assert_iota(moved);
  tess_release(moved);
  tess_release(kept);
  tess_release(NULL);
  assert_int_equal(live_tiles(), before);
}

TEST(the_peak_follows_what_is_live_and_a_trim_returns_the_rest) {
  tess_array *large = tess_zeros(ctx, TESS_U8, TESS_SHAPE(9 << 20), tess_sharding_replicated(ctx));
  tess_release(large);
  const tess_counters freed = counters_now();
  assert_true(freed.peak_bytes >= freed.live_bytes + (9 << 20));
  assert_ok(tess_reset_peak(ctx));
  assert_ok(tess_trim(ctx));
  assert_true(counters_now().peak_bytes <= freed.live_bytes);
  assert_true(counters_now().pool_bytes <= freed.pool_bytes - (9 << 20));
}

TEST(a_call_that_is_handed_null_keeps_the_first_message) {
  tess_sharding *typo = tess_sharding_named(tess_mesh_create(ctx, "data=-1"), "dta");
  tess_array *x = tess_zeros(ctx, TESS_F32, TESS_SHAPE(4), typo);
  tess_tile tile;
  double value;
  const tess_status statuses[] = {
      tess_array_tile(x, &tile),
      tess_array_tile_mutable(x, &tile),
      tess_to_host(x, &value, sizeof value),
      tess_item(x, &value),
      tess_print(x, stdout),
      tess_print_summary(x, stdout),
      tess_wait(tess_reshard_begin(one_tile(), typo)),
      tess_reshard_into(one_tile(), x),
      tess_keep(tess_from_tile(ctx, TESS_F64, TESS_SCALAR, &value, typo, NULL)),
      tess_barrier(tess_array_context(x))};
  for (int i = 0; i < TESS_COUNT(statuses); i++) assert_int_equal(statuses[i], TESS_ERROR_ARGUMENT);
  assert_refused(!tess_reshard(x, tess_array_sharding(x)), "no axis \"dta\"");
  assert_int_equal(tess_array_dtype(x), TESS_NO_DTYPE);
  assert_int_equal(tess_array_shape(x).ndim, -1);
}

TEST(an_invalid_array_cannot_be_read_through_an_alias) {
  tess_array *x = one_tile();
  x->invalid = true;
  assert_refused(tess_wait(tess_array_alias(x)), "restore it again");
  assert_int_equal(tess_last_status(), TESS_ERROR_DAMAGED);
}

TEST(a_scope_is_found_in_few_steps_however_deep_the_nest) {
  enum { DEPTH = 1 << 14 };
  const tess_scope_level *start = ctx->scope;
  TESS_AUTO_FREE tess_scope *open = TESS_NEW(tess_scope, DEPTH);
  for (int i = 0; i < DEPTH; i++) {
    const tess_scope closed = tess_scope_open(ctx);
    tess_scope_close(closed);
    open[i] = tess_scope_open(ctx);
    tess_scope_close(closed);
  }
  int skips = 0;
  for (const tess_scope_level *level = ctx->scope; level->outer; level = level->skip) skips++;
  assert_in_range(skips, 1, 15);
  for (int depth = DEPTH - 1; depth > 0; depth /= 3) {
    tess_scope_close(open[depth]);
    assert_int_equal(ctx->scope->id, open[depth - 1].id);
  }
  tess_scope_close(open[0]);
  assert_ptr_equal(ctx->scope, start);
}
