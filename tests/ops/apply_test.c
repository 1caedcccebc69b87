/* Kernels of the user's own. They run on the host, so their arrays are in pinned memory. */
#include "ops/directed.h"

static tess_sharding *on_host(const tess_sharding *sharding) {
  return tess_sharding_in_memory(sharding, TESS_MEMORY_PINNED_HOST);
}

static tess_array *pinned(tess_array *array) {
  return tess_reshard(array, on_host(tess_array_sharding(array)));
}

/* y[i, j] = x[i, j] * row[j], where the tiles of x and y are alike and `row` is whole. */
static tess_status scale(const tess_tile *inputs, const tess_tile *output, void *calls) {
  const float *x = inputs[0].data, *row = inputs[1].data;
  float *y = output->data;
  assert_true(inputs[0].on_host && inputs[1].on_host && output->on_host);
  for (int64_t i = 0; i < tess_shape_count(output->shape); i++) {
    y[i] = x[i] * row[output->origin[1] + i % output->shape.dims[1]];
  }
  ++*(int *)calls;
  return TESS_OK;
}

static tess_status scale_gradient(const tess_tile *inputs, const tess_tile *output,
                                  const tess_tile *output_gradient,
                                  const tess_tile *input_gradients, void *calls) {
  const float *x = inputs[0].data, *row = inputs[1].data, *dy = output_gradient->data;
  float *dx = input_gradients[0].data, *drow = input_gradients[1].data;
  for (int64_t i = 0; i < tess_shape_count(output->shape); i++) {
    const int64_t column = output->origin[1] + i % output->shape.dims[1];
    if (dx) dx[i] += dy[i] * row[column];
    if (drow) drow[column] += dy[i] * x[i];
  }
  ++*(int *)calls;
  return TESS_OK;
}

static void compare_with_mul(tess_array *x, tess_array *row, unsigned tracks) {
  tess_array *inputs[] = {x, row}, *twins[] = {tess_detach(x), tess_detach(row)};
  for (int i = 0; i < 2; i++) {
    if (tracks >> i & 1) assert_ok(tess_track(inputs[i]) || tess_track(twins[i]));
  }
  int calls = 0;
  tess_array *y =
      tess_apply(scale, inputs, 2,
                 TESS_OPTIONS(tess_apply_options, .gradient = scale_gradient, .argument = &calls));
  tess_array *expected = tess_mul(twins[0], twins[1]);
  expect_tiles(y, tess_array_sharding(x));
  expect_same(y, expected, 0);

  const serial values =
      serial_drawn(TESS_F32, spliced(tess_array_shape(x), 0, 0, TESS_SHAPE(2)), -1, 1);
  tess_array *weights = spread_at_random(&values, 1);
  EXPECT(tess_backward(total(tess_mul(weights, y))) == TESS_OK, "%s", tess_last_error());
  assert_ok(tess_backward(total(tess_mul(weights, expected))));
  for (int i = 0; i < 2; i++) {
    if (!(tracks >> i & 1)) continue;
    tess_array *gradient = tess_grad(twins[i]);
    expect_same(tess_grad(inputs[i]), gradient, 0);
  }
  tess_shard mine;
  assert_ok(tess_sharding_shard(tess_array_sharding(y), tess_array_shape(y), rank, &mine));
  EXPECT(mine.held ? calls >= 1 && calls <= 2 : calls == 0, "%d calls", calls);
}

TEST(a_kernel_and_its_gradient_match_the_operation_that_they_copy) {
  FOR_TRIALS("tess_apply", 60) {
    const serial x = serial_drawn(TESS_F32, draw_small_shape(2, 2), -2, 2);
    const serial row = serial_drawn(TESS_F32, TESS_SHAPE(x.shape.dims[1]), -2, 2);
    tess_array *array =
        spread(&x, on_host(draw_sharding(ctx, &trial_seed, x.shape, DRAW_ANY).sharding));
    tell(" %s in %s", shape_text(x.shape), tess_sharding_text(tess_array_sharding(array)));
    compare_with_mul(array, spread(&row, on_host(tess_sharding_replicated(ctx))), 1 + below(3));
  }
  expect_identical_replicas();
}

MESH_TEST(a_view_reaches_the_kernel_contiguous) {
  tess_array *turned = tess_permute(pinned(drawn(TESS_SHAPE(5, 7), "y,x")), TESS_AXES(1, 0));
  compare_with_mul(turned, tess_slice(pinned(drawn(TESS_SHAPE(10), "")), 0, 0, 10, 2), 3);
}

static tess_status count_elements(const tess_tile *inputs, const tess_tile *output, void *unused) {
  (void)unused;
  assert_true(inputs[0].dtype == TESS_F32 && output->dtype == TESS_I64);
  *(int64_t *)output->data = tess_shape_count(inputs[0].shape);
  return TESS_OK;
}

MESH_TEST(the_result_may_have_another_dtype_shape_and_sharding) {
  tess_array *x = parameter(TESS_SHAPE(3, 5), "x,y");
  const tess_shape scalar = TESS_SCALAR;
  bytes_moved();
  tess_array *count =
      tess_apply(count_elements, &x, 1,
                 TESS_OPTIONS(tess_apply_options, .dtype = TESS_I64, .shape = &scalar,
                              .sharding = on_host(spec("partial(x,y)"))));
  EXPECT_MOVED(0);
  EXPECT_VALUES(count, 15);
}

MESH_TEST(without_a_gradient_the_backward_pass_fails_unless_the_result_is_detached) {
  int calls = 0;
  tess_array *inputs[] = {tracked(pinned(drawn(TESS_SHAPE(3, 2), "x"))),
                          pinned(drawn(TESS_SHAPE(2), ""))};
  tess_array *y =
      tess_apply(scale, inputs, 2, TESS_OPTIONS(tess_apply_options, .argument = &calls));
  assert_made(y);
  assert_ok(tess_backward(total(tess_mul(tess_detach(y), inputs[0]))));
  expect_same(tess_grad(inputs[0]), y, 0);
  assert_refused(tess_backward(total(tess_mul(y, inputs[0]))), "has no gradient");
}

static tess_status fail_last(const tess_tile *inputs, const tess_tile *output, void *unused) {
  (void)inputs, (void)output, (void)unused;
  return rank == ranks - 1 ? tess_fail(TESS_ERROR_DAMAGED, "the flux is negative") : TESS_OK;
}

static tess_status fail_last_gradient(const tess_tile *inputs, const tess_tile *output,
                                      const tess_tile *output_gradient,
                                      const tess_tile *input_gradients, void *unused) {
  (void)output_gradient, (void)input_gradients;
  return fail_last(inputs, output, unused);
}

MESH_TEST(one_ranks_failure_reaches_them_all) {
  int calls = 0;
  tess_array *inputs[] = {tracked(pinned(drawn(TESS_SHAPE(4, 2), "x*y"))),
                          pinned(drawn(TESS_SHAPE(2), ""))};
  assert_refused(!tess_apply(fail_last, inputs, 1, NULL), "the flux is negative");
  assert_int_equal(tess_last_status(), TESS_ERROR_DAMAGED);
  tess_array *y = tess_apply(
      scale, inputs, 2,
      TESS_OPTIONS(tess_apply_options, .gradient = fail_last_gradient, .argument = &calls));
  tess_array *loss = total(y);
  assert_made(loss);
  assert_refused(tess_backward(loss) == TESS_ERROR_DAMAGED, "the flux is negative");
}

MESH_TEST(a_call_that_cannot_run_is_refused) {
  tess_array *inputs[TESS_MAX_INPUTS + 1];
  for (int i = 0; i < COUNT(inputs); i++) inputs[i] = iota(TESS_SHAPE(4), "x");
  assert_refused(!tess_apply(NULL, inputs, 1, NULL), "kernel");
  assert_refused(!tess_apply(fail_last, inputs, 0, NULL), "0");
  assert_refused(!tess_apply(fail_last, inputs, COUNT(inputs), NULL), "17");
  assert_refused(
      !tess_apply(fail_last, inputs, 1, TESS_OPTIONS(tess_apply_options, .sharding = spec("_,x"))),
      "[4]");
  inputs[1] = tess_exp(tess_cast(inputs[1], TESS_I32));
  assert_refused(!tess_apply(fail_last, inputs, 2, NULL), "tess_exp");
}
