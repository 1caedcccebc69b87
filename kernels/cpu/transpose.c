/* Transposes: squares of 16 bytes a side in registers, within blocks that pass through a buffer. */
#include "kernels/cpu/transpose.h"

#include "kernels/cpu/stream.h"

enum { SIDE_BYTES = 16 };
typedef uint8_t side __attribute__((vector_size(SIDE_BYTES)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (side){__VA_ARGS__})
#endif

/* Interleaves the elements of the first halves of a and b (from 0), or of their second (from 8). */
#define PICK(i, size, from) \
  ((from) + (i) / (2 * (size)) * (size) + (i) % (size) + (i) / (size) % 2 * SIDE_BYTES)
#define PICK4(i, ...)                                                           \
  PICK(i, __VA_ARGS__), PICK((i) + 1, __VA_ARGS__), PICK((i) + 2, __VA_ARGS__), \
      PICK((i) + 3, __VA_ARGS__)
#define ZIP(a, b, ...)                                                               \
  SHUFFLE(a, b, PICK4(0, __VA_ARGS__), PICK4(4, __VA_ARGS__), PICK4(8, __VA_ARGS__), \
          PICK4(12, __VA_ARGS__))

TESS_INLINE side zip(side a, side b, int size, bool second) {
  switch (size) {
    case 1: return second ? ZIP(a, b, 1, 8) : ZIP(a, b, 1, 0);
    case 2: return second ? ZIP(a, b, 2, 8) : ZIP(a, b, 2, 0);
    case 4: return second ? ZIP(a, b, 4, 8) : ZIP(a, b, 4, 0);
    default: return second ? ZIP(a, b, 8, 8) : ZIP(a, b, 8, 0);
  }
}

/* n rows are transposed by log2 n perfect shuffles. Steps are in bytes. */
TESS_INLINE void transpose_square(char *target, int64_t target_step, const char *source,
                                  int64_t source_step, int size) {
  const int n = SIDE_BYTES / size;
  side rows[SIDE_BYTES], zipped[SIDE_BYTES];
  TESS_UNROLLED
  for (int i = 0; i < n; i++) memcpy(&rows[i], source + i * source_step, SIDE_BYTES);
  TESS_UNROLLED
  for (int round = 0; round < __builtin_ctz(n); round++) {
    TESS_UNROLLED
    for (int i = 0; i < n; i++) zipped[i] = zip(rows[i / 2], rows[(i + n) / 2], size, i % 2);
    TESS_UNROLLED
    for (int i = 0; i < n; i++) rows[i] = zipped[i];
  }
  TESS_UNROLLED
  for (int i = 0; i < n; i++) memcpy(target + i * target_step, &rows[i], SIDE_BYTES);
}

TESS_INLINE void transpose_sized(char *target, const char *source, plane matrix, int size) {
  const int n = SIDE_BYTES / size;
  const int64_t target_step = matrix.target_stride * size;
  const int64_t source_step = matrix.source_stride * size;
  const int64_t rows = matrix.rows / n * n;
  const int64_t columns = matrix.columns / n * n;
  for (int64_t row = 0; row < rows; row += n) {
    for (int64_t column = 0; column < columns; column += n) {
      transpose_square(target + column * target_step + row * size, target_step,
                       source + row * source_step + column * size, source_step, size);
    }
  }
  for (int64_t row = columns == matrix.columns ? rows : 0; row < matrix.rows; row++) {
    for (int64_t column = row < rows ? columns : 0; column < matrix.columns; column++) {
      memcpy(target + column * target_step + row * size, source + row * source_step + column * size,
             size);
    }
  }
}

void LEVEL(transpose)(void *target, const void *source, const plane *matrix) {
  switch (matrix->size) {
    case 1: transpose_sized(target, source, *matrix, 1); break;
    case 2: transpose_sized(target, source, *matrix, 2); break;
    case 4: transpose_sized(target, source, *matrix, 4); break;
    case 8: transpose_sized(target, source, *matrix, 8); break;
    default: transpose_sized(target, source, *matrix, 16);
  }
}

/* Strides that are powers of two put all of a block's rows in a few cache sets. The buffer's stride
 * is not one, and lets each side be gone through once, in runs of whole lines. */
enum { BLOCK_ROW_BYTES = 256, BLOCK_COLUMNS = 256, BUFFER_STEP = BLOCK_ROW_BYTES + CACHE_LINE };

void LEVEL(transpose_blocked)(void *target, const void *source, const plane *matrix, bool streams) {
  _Alignas(CACHE_LINE) char buffer[BLOCK_COLUMNS * BUFFER_STEP];
  const int64_t size = matrix->size;
  plane block = {size, 0, 0, BUFFER_STEP / size, matrix->source_stride};
  for (int64_t row = 0; row < matrix->rows; row += block.rows) {
    /* The first block ends where a line of the target does. */
    const int64_t skew = (int64_t)(((uintptr_t)target + row * size) % CACHE_LINE);
    block.rows = tess_least((BLOCK_ROW_BYTES - skew) / size, matrix->rows - row);
    for (int64_t column = 0; column < matrix->columns; column += block.columns) {
      block.columns = tess_least(BLOCK_COLUMNS, matrix->columns - column);
      LEVEL(transpose)
      (buffer, (const char *)source + (row * matrix->source_stride + column) * size, &block);
      for (int64_t i = 0; i < block.columns; i++) {
        char *line = (char *)target + ((column + i) * matrix->target_stride + row) * size;
        if (streams) {
          stream_bytes(line, buffer + i * BUFFER_STEP, block.rows * size);
        } else {
          memcpy(line, buffer + i * BUFFER_STEP, block.rows * size);
        }
      }
    }
  }
}
