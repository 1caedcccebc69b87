/* Copies and selections, which move bits without reading them as numbers. */
#include <string.h>

#include "kernels/buffers.h"

static const tess_dtype sized[] = {TESS_U8, TESS_U16, TESS_U32, TESS_U64, TESS_C64, TESS_C128};

typedef struct copy_case {
  buffer *target, *expected;
  tess_copy box;
} copy_case;

static copy_case draw_copy(tess_dtype dtype, tess_shape shape, arrangement to, arrangement from) {
  const view target_view = draw_view(shape, to);
  const view source_view = draw_view(shape, from);
  const buffer *source = new_noise(dtype, source_view.span);
  copy_case made = {.target = new_output(dtype, target_view.span)};
  made.expected = new_copy(made.target);
  const int64_t count = tess_shape_count(shape);
  for (int64_t i = 0; i < count; i++) {
    memcpy(host_at(made.expected, place_in(&target_view, i)),
           host_at(source, place_in(&source_view, i)), tess_dtype_size(dtype));
  }
  made.box = (tess_copy){shape, strided(&target_view, made.target), strided(&source_view, source)};
  return made;
}

/* The gaps of the target too. */
static bool was_copied(const copy_case *done) {
  const int64_t bytes = done->target->count * tess_dtype_size(done->target->dtype);
  return memcmp(done->target->host, done->expected->host, bytes) == 0;
}

static void check_copy(tess_dtype dtype, tess_shape shape, arrangement to, arrangement from) {
  const copy_case drawn = draw_copy(dtype, shape, to, from);
  RUN(copy, tess_dtype_size(dtype), &drawn.box, 1);
  CHECK(was_copied(&drawn), "%lld of %s in %d axes, from arrangement %d to %d",
        (long long)tess_shape_count(shape), tess_dtype_name(dtype), shape.ndim, from, to);
  release_buffers();
}

TEST(copy_moves_a_box_between_any_layouts) {
  for (int size = 0; size < COUNT(sized); size++) {
    for (int shape = 0; shape < SAMPLE_SHAPES; shape++) {
      for (arrangement to = DENSE; to < REPEATED; to++) {
        for (arrangement from = DENSE; from < ARRANGEMENTS; from++) {
          check_copy(sized[size], sample_shape(shape), to, from);
        }
      }
    }
  }
}

TEST(copy_transposes_across_blocks) {
  for (int size = 0; size < COUNT(sized); size++) {
    check_copy(sized[size], TESS_SHAPE(277, 291), PADDED, TRANSPOSED);
    check_copy(sized[size], TESS_SHAPE(70, 3, 130), TRANSPOSED, DENSE);
    check_copy(sized[size], TESS_SHAPE(3, 6001), DENSE, TRANSPOSED);
    check_copy(sized[size], TESS_SHAPE(6001, 3), DENSE, TRANSPOSED);
  }
}

TEST(copy_takes_many_boxes_or_none) {
  enum { BOXES = 150 };
  static copy_case cases[BOXES];
  static tess_copy boxes[BOXES];
  for (int i = 0; i < BOXES; i++) {
    cases[i] = draw_copy(TESS_U32, sample_shape(i % SAMPLE_SHAPES), i % REPEATED, i % ARRANGEMENTS);
    boxes[i] = cases[i].box;
  }
  RUN(copy, 4, NULL, 0);
  RUN(copy, 4, boxes, BOXES);
  for (int i = 0; i < BOXES; i++) CHECK(was_copied(&cases[i]), "box %d", i);
}

TEST(copy_is_right_far_beyond_the_cache) {
  if (backend->is_emulated) skip();
  check_copy(TESS_U64, TESS_SHAPE(1031, 1033), PADDED, DENSE);
  check_copy(TESS_U64, TESS_SHAPE(1031, 1033), DENSE, TRANSPOSED);
}

/* `absent` has a bit for each side that is given as NULL. */
static void check_select(tess_dtype dtype, tess_shape shape, arrangement kind, int absent) {
  const view views[] = {draw_view(shape, kind), draw_view(shape, kind), draw_view(shape, kind)};
  const buffer *sides[] = {new_noise(dtype, views[0].span), new_noise(dtype, views[1].span)};
  const buffer *condition = new_noise(TESS_BOOL, views[2].span);
  const buffer *result = new_output(dtype, tess_shape_count(shape));
  tess_select call = {tess_dtype_size(dtype), shape, result->data, strided(&views[2], condition)};
  if (!(absent & 1)) call.if_true = strided(&views[0], sides[0]);
  if (!(absent & 2)) call.if_false = strided(&views[1], sides[1]);
  RUN(select, &call);
  static const char zeros[16];
  for (int64_t i = 0; i < result->count; i++) {
    const int side = get(condition, place_in(&views[2], i)) == 0;
    const void *wanted =
        absent >> side & 1 ? zeros : host_at(sides[side], place_in(&views[side], i));
    CHECK(memcmp(host_at(result, i), wanted, call.element_size) == 0,
          "%s element %lld, in arrangement %d with absent %d", tess_dtype_name(dtype), (long long)i,
          kind, absent);
  }
  release_buffers();
}

TEST(select_picks_a_side_and_an_absent_one_is_zero) {
  for (int size = 0; size < COUNT(sized); size++) {
    for (int shape = 0; shape < SAMPLE_SHAPES; shape++) {
      for (arrangement kind = DENSE; kind < ARRANGEMENTS; kind++) {
        check_select(sized[size], sample_shape(shape), kind, (size + (int)kind) % 4);
      }
    }
  }
}
