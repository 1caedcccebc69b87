/* The ways that large products take on a GPU: padded copies, cuBLASLt's bias, and TF32. */
#include "gpu/kernels/cuda_fixture.h"
#include "kernels/buffers.h"

typedef struct operand {
  buffer *elements, *before;
  tess_matrices layout;
} operand;

/* Of -1, 0 and 1, so that every sum is exact. */
static operand draw_operand(tess_dtype dtype, tess_shape shape, bool by_columns) {
  operand made = {new_output(dtype, tess_shape_count(shape))};
  for (int64_t i = 0; i < made.elements->count; i++) {
    set(made.elements, i, (exact)draw_below(&seed, 3) - 1);
  }
  made.before = new_copy(made.elements);
  made.layout = (tess_matrices){made.elements->data, shape.dims[1] * shape.dims[2],
                                by_columns ? 1 : shape.dims[2], by_columns ? shape.dims[1] : 1};
  return made;
}

static int64_t place_at(const operand *x, int64_t matrix, int64_t row, int64_t column) {
  return matrix * x->layout.batch_stride + row * x->layout.row_stride +
         column * x->layout.column_stride;
}

enum { A_BY_COLUMNS = 1, B_BY_COLUMNS = 2, C_BY_COLUMNS = 4, ACCUMULATES = 8, BIASED = 16 };

/* Checks the first and last elements of c, and a thousand others. */
static void check_product(tess_product call, int variant) {
  const operand a =
      draw_operand(call.dtype, TESS_SHAPE(call.batch, call.m, call.k), variant & A_BY_COLUMNS);
  const operand b =
      draw_operand(call.dtype, TESS_SHAPE(call.batch, call.k, call.n), variant & B_BY_COLUMNS);
  const operand c = draw_operand(call.is_wide ? TESS_F32 : call.dtype,
                                 TESS_SHAPE(call.batch, call.m, call.n), variant & C_BY_COLUMNS);
  const operand bias = draw_operand(call.dtype, TESS_SHAPE(1, 1, call.n), false);
  call.a = a.layout;
  call.b = b.layout;
  call.c = c.layout;
  call.bias = variant & BIASED ? bias.elements->data : NULL;
  call.accumulates = variant & ACCUMULATES;
  name_case("variant %d", variant);
  RUN(product, &call);
  for (int trial = 0; trial < 1000; trial++) {
    const int64_t count = c.elements->count;
    const int64_t flat = trial < 2 ? trial * (count - 1) : draw_below(&seed, count);
    const int64_t matrix = flat / call.n / call.m, i = flat / call.n % call.m, j = flat % call.n;
    const int64_t place = place_at(&c, matrix, i, j);
    exact sum =
        (call.accumulates ? get(c.before, place) : 0) + (call.bias ? get(bias.before, j) : 0);
    for (int64_t k = 0; k < call.k; k++) {
      sum += get(a.before, place_at(&a, matrix, i, k)) * get(b.before, place_at(&b, matrix, k, j));
    }
    assert_element_near(c.elements, place, sum, 0);
  }
  release_buffers();
}

/* The stand-in for cuBLAS refuses these unless they are padded. */
TEST(products_that_are_large_and_of_odd_sizes_are_padded) {
  const int variants[] = {BIASED, A_BY_COLUMNS | C_BY_COLUMNS, B_BY_COLUMNS | ACCUMULATES | BIASED};
  for (int i = 0; i < COUNT(variants); i++) {
    check_product((tess_product){i == 1 ? TESS_F16 : TESS_BF16, 1, 515, 513, 517}, variants[i]);
  }
  check_product((tess_product){TESS_BF16, 2, 512, 513, 520, .is_wide = true}, ACCUMULATES);
}

TEST(huge_products_are_padded_a_part_at_a_time) {
  if (backend->is_emulated) skip();
  check_product((tess_product){TESS_BF16, 1, 2801, 50257, 128}, B_BY_COLUMNS | BIASED);
  assert_in_range(last_workspace_bytes(), 1, (257 + 32) << 20); /* the copies, and cuBLASLt's */
}

TEST(products_of_aligned_matrices_add_their_bias_in_one_launch) {
  const int64_t side = 64, bytes = side * side * 2;
  char *memory = fixture_allocate(4 * bytes);
  const tess_product call = {TESS_BF16,
                             1,
                             side,
                             side,
                             side,
                             {memory, 0, side, 1},
                             {memory + bytes, 0, side, 1},
                             {memory + 2 * bytes, 0, side, 1},
                             memory + 3 * bytes};
  backend->kernels->product(backend->queue, &call); /* cuBLAS sets itself up */
  begin_counting_launches();
  backend->kernels->product(backend->queue, &call);
  assert_int_equal(end_counting_launches(), 1);
  fixture_release(memory);
  for (int round = 0; round < 32; round++) { /* some buffers are not aligned */
    const int variant = BIASED | (round & (A_BY_COLUMNS | B_BY_COLUMNS | ACCUMULATES));
    check_product((tess_product){round & 4 ? TESS_F32 : TESS_BF16, 1, 40, 24, 16}, variant);
  }
}

TEST(products_of_f32_keep_its_precision_unless_tf32_is_allowed) {
  const int64_t side = 513;
  const buffer *x = new_input(TESS_F32, side * side, 1 + 0x1p-13, 1 + 0x1p-13);
  const buffer *c = new_output(TESS_F32, side * side);
  const tess_matrices square = {x->data, 0, side, 1};
  for (int allowed = 1; allowed >= 0; allowed--) {
    backend->queue->allows_tf32 = allowed;
    RUN(product,
        &(tess_product){TESS_F32, 1, side, side, side, square, square, {c->data, 0, side, 1}});
    assert_element_near(c, 1000, side * (allowed ? 1 : 1 + 0x1p-12), 0.01);
  }
}
