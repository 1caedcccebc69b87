/* Blocks whose bytes are equal, as most are, cost no more than reading them. */
#include "diff_values.h"

#include <math.h>
#include <string.h>

/* Whole chunks of any dtype. */
enum { BLOCK_ELEMENTS = 1 << 20 };

static double complex blocks[2][BLOCK_ELEMENTS]; /* of the widest dtype */

/* cabsl is slow, and most numbers are real. */
static long double magnitude(cli_number x) { return cimagl(x) == 0 ? fabsl(creall(x)) : cabsl(x); }

static bool is_same(long double a, long double b) { return a == b || (isnan(a) && isnan(b)); }

static bool is_within(cli_number a, cli_number b, const diff_tolerance *tolerance) {
  const long double distance = magnitude(a - b);
  if (!isfinite(distance)) return is_same(creall(a), creall(b)) && is_same(cimagl(a), cimagl(b));
  return distance <= tolerance->absolute + tolerance->relative * magnitude(b);
}

static bool have_same_bits(int64_t start, int64_t count, int64_t size) {
  return memcmp((char *)blocks[0] + start * size, (char *)blocks[1] + start * size, count * size) ==
         0;
}

static void compare_block(const tess_dtype dtypes[2], int64_t start, int64_t count,
                          const diff_tolerance *tolerance, diff_outcome *outcome) {
  const bool alike = dtypes[0] == dtypes[1];
  const int64_t size = tess_dtype_size(dtypes[0]);
  if (alike && have_same_bits(0, count, size)) return;
  const bool by_bits = alike && !tolerance->by_value;
  for (int64_t i = 0; i < count; i++) {
    const cli_number a = cli_value(dtypes[0], blocks[0], i);
    const cli_number b = cli_value(dtypes[1], blocks[1], i);
    if (by_bits ? have_same_bits(i, 1, size) : is_within(a, b, tolerance)) continue;
    if (outcome->count == 0) *outcome = (diff_outcome){0, start + i, {a, b}};
    outcome->count++;
    const long double distance = magnitude(a - b);
    outcome->largest = isnan(distance) ? INFINITY : fmaxl(distance, outcome->largest);
  }
}

tess_status diff_values(const cli_file files[2], const int64_t indices[2],
                        const diff_tolerance *tolerance, diff_outcome *outcome) {
  const tess_file_entry entry = cli_entry(&files[0], indices[0]);
  const tess_dtype dtypes[] = {entry.dtype, cli_entry(&files[1], indices[1]).dtype};
  const int64_t total = tess_shape_count(entry.shape);
  *outcome = (diff_outcome){0};
  for (int64_t start = 0; start < total; start += BLOCK_ELEMENTS) {
    const int64_t count = total - start < BLOCK_ELEMENTS ? total - start : BLOCK_ELEMENTS;
    for (int side = 0; side < 2; side++) {
      const tess_status status =
          tess_file_read(files[side].file, indices[side], start, count, blocks[side]);
      if (status != TESS_OK) return status;
    }
    compare_block(dtypes, start, count, tolerance, outcome);
  }
  return TESS_OK;
}
