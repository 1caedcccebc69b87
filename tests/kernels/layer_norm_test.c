/* Layer normalisation and its gradients. */
#include "kernels/buffers.h"

typedef struct norm_case {
  int64_t rows, width;
  buffer *x, *scale, *shift, *y, *mean, *inverse;
  tess_normalize call;
} norm_case;

static norm_case normalise(tess_dtype dtype, int64_t rows, int64_t width, double centre) {
  norm_case c = {rows, width};
  c.x = new_input(dtype, rows * width, centre - 2, centre + 2);
  c.scale = new_input(dtype, width, -2, 2);
  c.shift = new_input(dtype, width, -2, 2);
  c.y = new_output(dtype, rows * width);
  c.mean = new_output(tess_dtype_widened(dtype), rows);
  c.inverse = new_copy(c.mean);
  c.call = (tess_normalize){dtype,         rows,          width,     1e-2,         c.x->data,
                            c.scale->data, c.shift->data, c.y->data, c.mean->data, c.inverse->data};
  name_case("%lld x %lld of %s", (long long)rows, (long long)width, tess_dtype_name(dtype));
  RUN(layer_norm, &c.call);
  return c;
}

static void check_forward(const norm_case *c, double centre) {
  const exact error = roundings(c->x->dtype, 4) * (2 + centre);
  for (int64_t r = 0; r < c->rows && c->width > 0; r++) {
    exact mean = 0, variance = 0;
    for (int64_t i = 0; i < c->width; i++) mean += get(c->x, r * c->width + i) / c->width;
    for (int64_t i = 0; i < c->width; i++) {
      const exact deviation = get(c->x, r * c->width + i) - mean;
      variance += deviation * deviation / c->width;
    }
    const exact inverse = 1 / sqrtl(variance + c->call.epsilon);
    assert_element_near(c->mean, r, mean, error);
    assert_element_near(c->inverse, r, inverse, error * inverse);
    for (int64_t i = 0; i < c->width; i++) {
      const exact unit = (get(c->x, r * c->width + i) - mean) * inverse;
      assert_element_near(c->y, r * c->width + i, unit * get(c->scale, i) + get(c->shift, i),
                          4 * error * (1 + inverse));
    }
  }
}

static exact unit_at(const norm_case *c, int64_t r, int64_t i) {
  return (get(c->x, r * c->width + i) - get(c->mean, r)) * get(c->inverse, r);
}

static void check_backward(norm_case *c) {
  const tess_dtype dtype = c->x->dtype;
  const int64_t width = c->width;
  const buffer *dy = new_input(dtype, c->rows * width, -1, 1);
  const buffer *dx = new_output(dtype, dy->count);
  const buffer *dscale = new_output(tess_dtype_widened(dtype), width);
  const buffer *dshift = new_output(tess_dtype_widened(dtype), width);
  c->mean->is_input = c->inverse->is_input = true;
  c->call.shift = c->call.y = NULL;
  c->call.dy = dy->data;
  c->call.dx = dx->data;
  c->call.dscale = dscale->data;
  c->call.dshift = dshift->data;
  RUN(layer_norm_backward, &c->call);
  for (int64_t r = 0; r < c->rows; r++) {
    exact plain = 0, weighted = 0;
    for (int64_t i = 0; i < width; i++) {
      plain += get(dy, r * width + i) * get(c->scale, i);
      weighted += get(dy, r * width + i) * get(c->scale, i) * unit_at(c, r, i);
    }
    for (int64_t i = 0; i < width; i++) {
      const exact own = get(dy, r * width + i) * get(c->scale, i);
      const exact inverse = get(c->inverse, r);
      assert_element_near(dx, r * width + i,
                          inverse * (own - (plain + weighted * unit_at(c, r, i)) / width),
                          roundings(dtype, 16) * inverse);
    }
  }
  for (int64_t i = 0; i < width; i++) {
    exact plain = 0, weighted = 0;
    for (int64_t r = 0; r < c->rows; r++) {
      plain += get(dy, r * width + i);
      weighted += get(dy, r * width + i) * unit_at(c, r, i);
    }
    assert_element_near(dshift, i, plain, roundings(dtype, 4) * c->rows);
    assert_element_near(dscale, i, weighted, roundings(dtype, 4) * c->rows);
  }
}

TEST(layer_norm_and_its_gradients_match_the_definition) {
  const int64_t sizes[][2] = {{0, 5}, {3, 0}, {1, 1}, {4, 7}, {9, 128}, {3, 2051}, {275, 19}};
  FOR_FLOATS(dtype) {
    for (int i = 0; i < COUNT(sizes); i++) {
      norm_case c = normalise(dtype, sizes[i][0], sizes[i][1], 0.5);
      check_forward(&c, 0.5);
      check_backward(&c);
      release_buffers();
    }
  }
}

/* The mean of the squares less the square of the mean would have no digits left. */
TEST(layer_norm_keeps_the_variance_beside_a_large_mean) {
  const norm_case c = normalise(TESS_F32, 3, 300, 4000);
  check_forward(&c, 4000);
}

TEST(layer_norm_keeps_a_nan_in_its_row) {
  FOR_FLOATS(dtype) {
    const norm_case c = normalise(dtype, 3, 37, 0);
    const buffer *before = new_copy(c.y);
    set(c.x, 40, NAN);
    RUN(layer_norm, &c.call);
    for (int64_t i = 0; i < c.y->count; i++)
      assert_element(c.y, i, i / 37 == 1 ? NAN : get(before, i));
  }
}
