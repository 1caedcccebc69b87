/* Large products from panels. A block of b is packed to stay in the second-level cache, and strips
 * of a pass over it from the first. Unlike BLAS it packs a only if that lies by columns, and adds a
 * bias on the way out, so that the result is gone through once for each block of the depth. */
#include "kernels/cpu/matrix.h"

#include "kernels/cpu/panel.h"
#include "kernels/cpu/transpose.h"

/* A block of b is 512 KiB. */
enum { DEPTH_BLOCK = 256, COLUMN_BLOCK = 8 * WIDE_PANEL, ROW_BLOCK = 16 * STRIP };

static int64_t room_for_b(int64_t columns, int64_t depth) {
  return tess_round_up(tess_least(columns, COLUMN_BLOCK), WIDE_PANEL) *
         tess_least(depth, DEPTH_BLOCK);
}

int64_t TYPED(room_to_multiply)(int64_t columns, int64_t depth) {
  return room_for_b(columns, depth) + ROW_BLOCK * tess_least(depth, DEPTH_BLOCK);
}

/* As [panels, depth, WIDE_PANEL], with zeros beyond the last column. */
static void pack_b(number *panels, matrix b) {
  const int64_t whole = b.columns / WIDE_PANEL * WIDE_PANEL, rest = b.columns - whole;
  if (rest > 0) memset(panels + whole * b.rows, 0, b.rows * WIDE_PANEL * sizeof *panels);
  for (int64_t first = 0; !b.by_rows && first < b.columns; first += WIDE_PANEL) {
    const matrix panel = part_of(b, 0, first, b.rows, WIDE_PANEL);
    const plane turn = {sizeof(number), panel.columns, b.rows, WIDE_PANEL, b.step};
    LEVEL(transpose)(panels + first * b.rows, panel.data, &turn);
  }
  for (int64_t k = 0; b.by_rows && k < b.rows; k++) {
    const number *row = (const number *)b.data + k * b.step;
    number *target = panels + k * WIDE_PANEL;
    for (int64_t first = 0; first < whole; first += WIDE_PANEL) {
      TESS_UNROLLED
      for (int i = 0; i < WIDE_PANEL; i += LANES) {
        *(vector *)(target + first * b.rows + i) = *(const vector *)(row + first + i);
      }
    }
    if (rest > 0) memcpy(target + whole * b.rows, row + whole, rest * sizeof *row);
  }
}

/* A block that lies by columns, as [strips, depth, STRIP]. */
static void pack_a(number *strips, matrix a) {
  const int64_t whole = a.rows / STRIP * STRIP;
  for (int64_t k = 0; k < a.columns; k++) {
    const number *column = (const number *)a.data + k * a.step;
    number *target = strips + k * STRIP;
    for (int64_t first = 0; first < whole; first += STRIP) {
      memcpy(target + first * a.columns, column + first, STRIP * sizeof *column);
    }
    for (int64_t i = whole; i < a.rows; i++) target[whole * a.columns + i - whole] = column[i];
  }
}

/* One strip. Columns past the last wide panel go through a buffer, unless they fill a panel. */
static void multiply_strip(panel_product strip) {
  const int64_t rest = strip.columns % PANEL ? strip.columns % WIDE_PANEL : 0;
  strip.columns -= rest;
  TYPED(multiply_panels)(&strip);
  if (rest == 0) return;
  number sums[STRIP * WIDE_PANEL];
  panel_product edge = strip;
  edge.columns = tess_round_up(rest, PANEL);
  edge.b += strip.columns * strip.depth;
  edge.c = sums;
  edge.c_step = WIDE_PANEL;
  edge.addend = NULL;
  TYPED(multiply_panels)(&edge);
  for (int64_t i = 0; i < strip.rows; i++) {
    number *row = sums + i * WIDE_PANEL;
    for (int64_t j = 0; strip.addend && j < rest; j++) {
      row[j] += strip.addend[i * strip.addend_step + strip.columns + j];
    }
    memcpy(strip.c + i * strip.c_step + strip.columns, row, rest * sizeof *row);
  }
}

/* Its b has been packed into `panels`. */
static void multiply_block(const matrix_product *block, const number *panels, number *strips) {
  const matrix a = block->a, c = block->c;
  const int64_t depth = a.columns;
  for (int64_t row = 0; row < c.rows; row += STRIP) {
    if (!a.by_rows && row % ROW_BLOCK == 0) pack_a(strips, part_of(a, row, 0, ROW_BLOCK, depth));
    number *target = (number *)c.data + row * c.step;
    multiply_strip((panel_product){
        .rows = tess_least(STRIP, c.rows - row),
        .columns = c.columns,
        .depth = depth,
        .a = a.by_rows ? (const number *)a.data + row * a.step : strips + row % ROW_BLOCK * depth,
        .a_row_stride = a.by_rows ? a.step : 1,
        .a_depth_stride = a.by_rows ? 1 : STRIP,
        .b = panels,
        .b_step = WIDE_PANEL,
        .b_panel_step = depth * WIDE_PANEL,
        .c = target,
        .c_step = c.step,
        .addend = block->adds ? target : block->bias,
        .addend_step = block->adds ? c.step : 0});
  }
}

void TYPED(multiply_matrices)(const matrix_product *product, number *room) {
  const matrix a = product->a, b = product->b, c = product->c;
  for (int64_t column = 0; column < c.columns; column += COLUMN_BLOCK) {
    for (int64_t k = 0; k < b.rows; k += DEPTH_BLOCK) {
      const matrix_product block = {
          part_of(c, 0, column, c.rows, COLUMN_BLOCK), part_of(a, 0, k, c.rows, DEPTH_BLOCK),
          part_of(b, k, column, DEPTH_BLOCK, COLUMN_BLOCK), product->adds || k > 0,
          product->bias ? product->bias + column : NULL};
      pack_b(room, block.b);
      multiply_block(&block, room, room + room_for_b(b.columns, b.rows));
    }
  }
}
