/* Small products, a few rows by two vectors at a time, with the sums in registers. */
#include "kernels/cpu/panel.h"

/* 12 sums, 2 vectors of b and an element of a fill the 16 registers of AVX2. */
enum { MOST_ROWS = 6 };

TESS_INLINE void multiply_rows(const panel_product *p, int64_t row, int64_t column, int rows) {
  const int64_t width = p->columns;
  const int64_t row_stride = p->a_row_stride;
  const int64_t depth_stride = p->a_depth_stride;
  const number *a = p->a + row * row_stride;
  const number *b = p->b + column;
  number *c = p->c + row * width + column;
  vector left[MOST_ROWS], right[MOST_ROWS];
  TESS_UNROLLED
  for (int i = 0; i < rows; i++) {
    left[i] = p->adds ? *(vector *)(c + i * width) : (vector){0};
    right[i] = p->adds ? *(vector *)(c + i * width + LANES) : (vector){0};
  }
  for (int64_t k = 0; k < p->depth; k++) {
    const vector b_left = *(const vector *)(b + k * width);
    const vector b_right = *(const vector *)(b + k * width + LANES);
    TESS_UNROLLED
    for (int i = 0; i < rows; i++) {
      const number factor = a[i * row_stride + k * depth_stride];
      left[i] += factor * b_left;
      right[i] += factor * b_right;
    }
  }
  TESS_UNROLLED
  for (int i = 0; i < rows; i++) {
    *(vector *)(c + i * width) = left[i];
    *(vector *)(c + i * width + LANES) = right[i];
  }
}

void TYPED(multiply_panels)(const panel_product *product) {
  const panel_product p = *product;
  for (int64_t column = 0; column < p.columns; column += PANEL) {
    int64_t row = 0;
    /* Fewer than 4 rows cannot keep the multipliers busy, so 8 are taken as 4 and 4. */
    for (; p.rows - row >= MOST_ROWS && p.rows - row != 8; row += MOST_ROWS) {
      multiply_rows(&p, row, column, MOST_ROWS);
    }
    for (; p.rows - row >= 4; row += 4) multiply_rows(&p, row, column, 4);
    for (; row < p.rows; row++) multiply_rows(&p, row, column, 1);
  }
}
