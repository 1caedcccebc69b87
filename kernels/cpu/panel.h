/* Products of small matrices that are in the cache already, where BLAS would spend as long on
 * packing them as on multiplying. */
#ifndef TESS_KERNELS_CPU_PANEL_H
#define TESS_KERNELS_CPU_PANEL_H

#include "kernels/cpu/number.h"

/* The columns that one pass computes. */
enum { PANEL = 2 * LANES };

/* c = a b, or c += a b, with a [rows, depth]. b and c are row-major, and `columns` wide, which is a
 * multiple of PANEL. Each element is summed in rising depth, and depends on no other column. */
typedef struct panel_product {
  int64_t rows, columns, depth;
  const number *a;
  int64_t a_row_stride, a_depth_stride;
  const number *b;
  number *c;
  bool adds;
} panel_product;

void TYPED(multiply_panels)(const panel_product *product);

#endif
