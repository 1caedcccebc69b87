/* Sums and extremes of boxes. Their order and arithmetic are fixed, so results are exact. */
#include "kernels/buffers.h"

enum { MOST_TERMS = 40 };

typedef struct combine_case {
  tess_dtype dtype;
  tess_reduction reduction;
  int term_count;
  int in_place; /* the term that is the target, or -1 */
  buffer *target, *expected;
  tess_strided terms[MOST_TERMS];
} combine_case;

static exact combined(const combine_case *c, exact a, exact b) {
  if (c->reduction != TESS_SUM) return extreme_of(c->reduction, a, b);
  if (!tess_dtype_is_float(c->dtype)) return wrapped(c->dtype, low_bits(a) + low_bits(b));
  return c->dtype == TESS_F64 ? (double)a + (double)b : (float)a + (float)b;
}

static buffer *draw_term(tess_dtype dtype, int64_t count) {
  if (!tess_dtype_is_float(dtype)) return new_noise(dtype, count);
  buffer *term = new_input(dtype, count, -100, 100);
  sprinkle_specials(term, 50);
  return term;
}

static tess_combine draw_combine(combine_case *c, tess_shape shape, arrangement kind) {
  view views[MOST_TERMS];
  buffer *terms[MOST_TERMS];
  const view target = draw_view(shape, kind == REPEATED ? DENSE : kind);
  c->target = draw_term(c->dtype, target.span);
  c->target->is_input = false;
  c->expected = new_copy(c->target);
  for (int t = 0; t < c->term_count; t++) {
    const bool is_target = t == c->in_place;
    views[t] = is_target ? target : draw_view(shape, t % 3 == 2 ? DENSE : kind);
    terms[t] = is_target ? c->target : draw_term(c->dtype, views[t].span);
    c->terms[t] = strided(&views[t], terms[t]);
  }
  for (int64_t i = 0; i < tess_shape_count(shape); i++) {
    exact value = 0;
    for (int t = 0; t < c->term_count; t++) {
      const exact term = get(terms[t], place_in(&views[t], i));
      value = t == 0 ? term : combined(c, value, term);
    }
    set(c->expected, place_in(&target, i), value);
  }
  return (tess_combine){shape, strided(&target, c->target), c->terms, c->term_count};
}

/* Which of two zeros is the greater is left open. */
static void check_combined(const combine_case *c) {
  name_case("reduction %d of %d terms, in place %d", c->reduction, c->term_count, c->in_place);
  for (int64_t i = 0; i < c->target->count; i++) {
    if (c->reduction == TESS_SUM) assert_element(c->target, i, get(c->expected, i));
    assert_element_near(c->target, i, get(c->expected, i), 0);
  }
}

TEST(combine_goes_left_to_right_in_wide_arithmetic) {
  FOR_DTYPES(dtype) {
    for (tess_reduction reduction = TESS_SUM; reduction <= TESS_MIN; reduction++) {
      for (int shape = 0; shape < SAMPLE_SHAPES; shape++) {
        combine_case c = {dtype, reduction};
        c.term_count = 1 + (int)draw_below(&seed, 4);
        c.in_place = draw_below(&seed, 2) ? -1 : (int)draw_below(&seed, c.term_count);
        const tess_combine box =
            draw_combine(&c, sample_shape(shape), draw_below(&seed, ARRANGEMENTS));
        RUN(combine, dtype, reduction, &box, 1);
        check_combined(&c);
        release_buffers();
      }
    }
  }
}

TEST(combine_takes_many_boxes_and_many_terms) {
  enum { BOXES = MOST_TERMS };
  static combine_case cases[BOXES];
  static tess_combine boxes[BOXES];
  for (tess_dtype dtype = TESS_BF16; dtype <= TESS_F32; dtype++) {
    for (int i = 0; i < BOXES; i++) {
      cases[i] = (combine_case){dtype, TESS_SUM, i + 1, i % 2 ? i / 2 : -1};
      boxes[i] = draw_combine(&cases[i], TESS_SHAPE(i % 7, 41), i % ARRANGEMENTS);
    }
    RUN(combine, dtype, TESS_SUM, NULL, 0);
    RUN(combine, dtype, TESS_SUM, boxes, BOXES);
    for (int i = 0; i < BOXES; i++) check_combined(&cases[i]);
    release_buffers();
  }
}

TEST(combine_is_right_far_beyond_the_cache) {
  if (backend->is_emulated) skip();
  for (arrangement kind = DENSE; kind <= PADDED; kind++) {
    combine_case c = {kind == DENSE ? TESS_F64 : TESS_I64, kind == DENSE ? TESS_SUM : TESS_MAX,
                      3 - (int)kind, -1};
    const tess_combine box = draw_combine(&c, TESS_SHAPE(211, 5003), kind);
    RUN(combine, c.dtype, c.reduction, &box, 1);
    check_combined(&c);
    release_buffers();
  }
}
