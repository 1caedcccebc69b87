/* Causal attention and its gradient. */
#include "kernels/buffers.h"

typedef struct attention_size {
  int64_t batch, sequence, heads, head;
} attention_size;

typedef struct attention_case {
  attention_size size;
  buffer *qkv, *y, *log_sums;
  tess_attend call;
} attention_case;

static attention_case draw_attention(tess_dtype dtype, attention_size size, double range) {
  const int64_t queries = size.batch * size.sequence * size.heads;
  attention_case c = {size};
  c.qkv = new_input(dtype, 3 * queries * size.head, -range, range);
  c.y = new_output(dtype, queries * size.head);
  c.log_sums = new_output(tess_dtype_widened(dtype), queries);
  c.call = (tess_attend){dtype,     size.batch,  size.sequence, size.heads,
                         size.head, c.qkv->data, c.y->data,     c.log_sums->data};
  name_case("sequence %lld, head %lld", (long long)size.sequence, (long long)size.head);
  return c;
}

typedef struct reference {
  attention_size size;
  exact *qkv, *dy, *y, *log_sums, *dqkv;
  exact *weights, *dweights; /* of one query */
} reference;

static exact *exact_copy(const buffer *from, int64_t count) {
  exact *values = test_calloc(count + 1, sizeof *values);
  for (int64_t i = 0; from && i < count; i++) values[i] = get(from, i);
  return values;
}

static exact dot(const exact *a, const exact *b, int64_t count) {
  exact sum = 0;
  for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

static void attend_from(const reference *r, int64_t batch, int64_t head, int64_t position) {
  const int64_t depth = r->size.head, width = r->size.heads * depth;
  const int64_t start = batch * r->size.sequence * 3 * width + head * depth;
  const int64_t query = start + position * 3 * width;
  const int64_t out = (batch * r->size.sequence + position) * width + head * depth;
  const exact scale = 1 / sqrtl(depth);
  exact sum = 0;
  for (int64_t t = 0; t <= position; t++) {
    const int64_t key = start + (3 * t + 1) * width;
    r->weights[t] = expl(scale * dot(r->qkv + query, r->qkv + key, depth));
    r->dweights[t] = dot(r->dy + out, r->qkv + key + width, depth);
    sum += r->weights[t];
  }
  r->log_sums[(batch * r->size.heads + head) * r->size.sequence + position] = logl(sum);
  const exact mean = dot(r->weights, r->dweights, position + 1) / sum;
  for (int64_t t = 0; t <= position; t++) {
    const int64_t key = start + (3 * t + 1) * width, value = key + width;
    const exact weight = r->weights[t] / sum;
    const exact dscore = weight * (r->dweights[t] - mean) * scale;
    for (int64_t i = 0; i < depth; i++) {
      r->y[out + i] += weight * r->qkv[value + i];
      r->dqkv[value + i] += weight * r->dy[out + i];
      r->dqkv[query + i] += dscore * r->qkv[key + i];
      r->dqkv[key + i] += dscore * r->qkv[query + i];
    }
  }
}

/* With halves, a back end may round the weights to the dtype for its products. */
static void check_all(const buffer *actual, exact *expected, tess_dtype dtype, double magnifier) {
  const exact error = magnifier * (roundings(dtype, 16) + epsilon_of(dtype));
  for (int64_t i = 0; i < actual->count; i++) {
    assert_element_near(actual, i, expected[i], error * (1 + fabsl(expected[i])));
  }
  test_free(expected);
}

static void check_attention(tess_dtype dtype, attention_size size, double range) {
  attention_case c = draw_attention(dtype, size, range);
  const buffer *dy = new_input(dtype, c.y->count, -1, 1);
  const buffer *dqkv = new_output(dtype, c.qkv->count);
  RUN(attention, &c.call);
  c.y->is_input = c.log_sums->is_input = true;
  c.call.dy = dy->data;
  c.call.dqkv = dqkv->data;
  RUN(attention_backward, &c.call);
  const reference r = {size,
                       exact_copy(c.qkv, c.qkv->count),
                       exact_copy(dy, dy->count),
                       exact_copy(NULL, dy->count),
                       exact_copy(NULL, c.log_sums->count),
                       exact_copy(NULL, dqkv->count),
                       exact_copy(NULL, size.sequence),
                       exact_copy(NULL, size.sequence)};
  for (int64_t i = 0; size.sequence > 0 && size.heads > 0 && i < c.log_sums->count; i++) {
    attend_from(&r, i / size.sequence / size.heads, i / size.sequence % size.heads,
                i % size.sequence);
  }
  /* A score's rounding grows with its size, and becomes a relative error of its weight. */
  check_all(c.y, r.y, dtype, range * range);
  check_all(c.log_sums, r.log_sums, dtype, range * range);
  check_all(dqkv, r.dqkv, dtype, range * range * range);
  test_free(r.qkv);
  test_free(r.dy);
  test_free(r.weights);
  test_free(r.dweights);
  release_buffers();
}

TEST(attention_and_its_gradient_match_the_definition) {
  const attention_size sizes[] = {{0, 3, 2, 4},   {2, 0, 2, 4},    {2, 3, 0, 4},
                                  {1, 1, 1, 1},   {2, 5, 3, 7},    {2, 32, 2, 32},
                                  {1, 41, 2, 64}, {1, 19, 1, 130}, {1, 275, 2, 6}};
  FOR_FLOATS(dtype) {
    for (int i = 0; i < COUNT(sizes); i++) check_attention(dtype, sizes[i], 1.5);
  }
}

TEST(attention_survives_scores_whose_exponentials_overflow) {
  check_attention(TESS_F32, (attention_size){1, 150, 1, 4}, 12);
  check_attention(TESS_F64, (attention_size){1, 150, 1, 4}, 35);
}

TEST(attention_lets_no_later_position_change_an_earlier_bit) {
  const attention_size size = {1, 140, 2, 5};
  const int64_t cuts[] = {1, 16, 37, 129, 139};
  const int64_t width = size.heads * size.head;
  FOR_FLOATS(dtype) {
    for (int i = 0; i < COUNT(cuts); i++) {
      const attention_case c = draw_attention(dtype, size, 2);
      RUN(attention, &c.call);
      const buffer *before = new_copy(c.y);
      for (int64_t j = cuts[i] * 3 * width; j < c.qkv->count; j++)
        set(c.qkv, j, draw_between(&seed, -90, 90));
      RUN(attention, &c.call);
      assert_memory_equal(c.y->host, before->host, cuts[i] * width * tess_dtype_size(dtype));
      assert_memory_not_equal(c.y->host, before->host, c.y->count * tess_dtype_size(dtype));
      release_buffers();
    }
  }
}

/* y, and then the gradient of qkv. */
typedef struct passes {
  const buffer *y, *dqkv;
} passes;

static passes run_both_passes(attention_case *c, const buffer *dy) {
  const buffer *dqkv = new_output(dy->dtype, c->qkv->count);
  RUN(attention, &c->call);
  c->call.dy = dy->data;
  c->call.dqkv = dqkv->data;
  RUN(attention_backward, &c->call);
  return (passes){new_copy(c->y), dqkv};
}

enum { QUERIES, KEYS, VALUES };

typedef struct positions_case {
  int64_t sequence, cut;
} positions_case;

/* One element of the second head is `wild` at `cut`, and dy is zero from there on. */
static void check_wild_position(tess_dtype dtype, positions_case at, int part, exact wild) {
  const attention_size size = {1, at.sequence, 2, 3};
  const int64_t width = size.heads * size.head, column = width - 2;
  attention_case c = draw_attention(dtype, size, 2);
  name_case("%Lg in part %d at %lld", wild, part, (long long)at.cut);
  buffer *dy = new_input(dtype, c.y->count, -1, 1);
  for (int64_t i = at.cut * width; i < dy->count; i++) set(dy, i, 0);
  const passes tame = run_both_passes(&c, dy);
  set(c.qkv, (at.cut * 3 + part) * width + column, wild);
  const passes found = run_both_passes(&c, dy);

  assert_memory_equal(found.y->host, tame.y->host, at.cut * width * tess_dtype_size(dtype));
  for (int64_t i = 0; i < c.qkv->count; i++) {
    assert_element_near(found.dqkv, i, i < at.cut * 3 * width ? get(tame.dqkv, i) : 0, 0);
  }
  for (int64_t i = at.cut * width; part == VALUES && i < c.y->count; i++) {
    assert_element(found.y, i, i % width == column ? wild : get(tame.y, i));
  }
  if (isnan(wild)) assert_true(isnan(get(found.y, at.cut * width + column)));
  release_buffers();
}

TEST(attention_lets_no_later_infinity_or_nan_spoil_an_earlier_output_or_its_gradient) {
  const exact wild[] = {INFINITY, NAN, -INFINITY};
  const positions_case cases[] = {{2, 1}, {9, 5}, {40, 33}};
  FOR_FLOATS(dtype) {
    for (int part = QUERIES; part <= VALUES; part++) {
      for (int i = 0; i < COUNT(cases); i++) {
        check_wild_position(dtype, cases[i], part, wild[(i + dtype) % COUNT(wild)]);
      }
    }
  }
  for (int part = QUERIES; part <= VALUES; part++) {
    check_wild_position(TESS_F32, (positions_case){140, 70}, part, NAN);
    check_wild_position(TESS_BF16, (positions_case){140, 133}, part, INFINITY);
  }
}
