/* The AdamW update. */
#include <string.h>

#include "kernels/buffers.h"

enum { PARAMETER, FIRST, SECOND, GRADIENT, PARTS };

static void draw_state(buffer **state, tess_dtype dtype, int64_t count) {
  state[PARAMETER] = new_copy(new_input(dtype, count, -2, 2));
  state[FIRST] = new_copy(new_input(tess_dtype_widened(dtype), count, -1, 1));
  state[SECOND] = new_copy(new_input(tess_dtype_widened(dtype), count, 0.1, 1));
  state[GRADIENT] = new_input(dtype, count, -3, 3);
}

static tess_adamw_update update_of(buffer *const *state, int64_t start, int64_t count) {
  return (tess_adamw_update){state[PARAMETER]->dtype,
                             count,
                             device_at(state[PARAMETER], start),
                             device_at(state[FIRST], start),
                             device_at(state[SECOND], start),
                             device_at(state[GRADIENT], start),
                             .learning_rate = 0.1,
                             .beta1 = 0.9,
                             .beta2 = 0.999,
                             .epsilon = 0.01,
                             .weight_decay = 0.2,
                             .step = 3};
}

static void check_step(tess_dtype dtype, int64_t count, int64_t step, bool scaled) {
  buffer *state[PARTS], *before[PARTS];
  draw_state(state, dtype, count);
  for (int part = 0; part < PARTS; part++) before[part] = new_copy(state[part]);
  const buffer *scale = new_input(TESS_F64, 1, 0.2, 0.7);
  tess_adamw_update call = update_of(state, 0, count);
  call.step = step;
  call.gradient_scale = scaled ? scale->data : NULL;
  RUN(adamw, &call);
  for (int64_t i = 0; i < count; i++) {
    const exact g = get(before[GRADIENT], i) * (scaled ? get(scale, 0) : 1);
    const exact m = call.beta1 * get(before[FIRST], i) + (1 - call.beta1) * g;
    const exact v = call.beta2 * get(before[SECOND], i) + (1 - call.beta2) * g * g;
    const exact direction =
        m / (1 - powl(call.beta1, step)) / (sqrtl(v / (1 - powl(call.beta2, step))) + call.epsilon);
    const exact p = get(before[PARAMETER], i);
    assert_element_near(state[FIRST], i, m, roundings(dtype, 2));
    assert_element_near(state[SECOND], i, v, roundings(dtype, 2));
    assert_element_near(state[PARAMETER], i,
                        p - call.learning_rate * (direction + call.weight_decay * p),
                        roundings(dtype, 8));
  }
  release_buffers();
}

TEST(adamw_matches_the_definition) {
  const int64_t counts[] = {0, 1, 37, 2083};
  FOR_FLOATS(dtype) {
    for (int i = 0; i < COUNT(counts); i++) {
      check_step(dtype, counts[i], 1, false);
      check_step(dtype, counts[i], 500, true);
    }
  }
}

/* Or else a sharded optimiser would drift from a replicated one. */
TEST(adamw_bits_do_not_depend_on_how_a_parameter_is_cut) {
  enum { LENGTH = 203, PIECE = 7 };
  FOR_FLOATS(dtype) {
    buffer *whole[PARTS], *cut[PARTS];
    draw_state(whole, dtype, LENGTH);
    for (int part = 0; part < PARTS; part++) cut[part] = new_copy(whole[part]);
    tess_adamw_update call = update_of(whole, 0, LENGTH);
    RUN(adamw, &call);
    for (int start = 0; start < LENGTH; start += PIECE) {
      call = update_of(cut, start, PIECE);
      RUN(adamw, &call);
    }
    for (int part = 0; part < PARTS; part++) {
      assert_memory_equal(cut[part]->host, whole[part]->host,
                          LENGTH * tess_dtype_size(cut[part]->dtype));
    }
    release_buffers();
  }
}
