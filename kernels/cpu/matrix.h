/* One matrix of a product, and the product of three that are of the wide dtype. */
#ifndef TESS_KERNELS_CPU_MATRIX_H
#define TESS_KERNELS_CPU_MATRIX_H

#include "kernels/cpu/number.h"

/* Its contiguous lines, `step` elements apart, are its rows or else its columns. */
typedef struct matrix {
  tess_dtype dtype;
  void *data;
  int64_t rows, columns, step;
  bool by_rows;
} matrix;

/* At most that many rows and columns, from one element on. */
static inline matrix part_of(matrix x, int64_t row, int64_t column, int64_t rows, int64_t columns) {
  const span first = {x.dtype, x.by_rows ? row * x.step + column : column * x.step + row, 0};
  x.data = span_in(first, x.data);
  x.rows = tess_least(rows, x.rows - row);
  x.columns = tess_least(columns, x.columns - column);
  return x;
}

/* c = a b, plus c if `adds`, or else plus the row `bias` unless that is NULL. No matrix is empty,
 * and c lies by rows. */
typedef struct matrix_product {
  matrix c, a, b;
  bool adds;
  const number *bias;
} matrix_product;

/* Floats, on one thread, with `room` for that many numbers. */
int64_t TYPED(room_to_multiply)(int64_t columns, int64_t depth);
void TYPED(multiply_matrices)(const matrix_product *product, number *room);

#endif
