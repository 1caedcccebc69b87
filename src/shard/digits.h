/* A number that is read from some of the axes of a mesh position, as from the digits of a mixed
 * radix: which part of an array axis a rank has, which term, or which replica. */
#ifndef TESS_SHARD_DIGITS_H
#define TESS_SHARD_DIGITS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { TESS_MAX_DIGITS = 31 }; /* none has size 1, and positions are ints */

typedef struct tess_digits {
  int count;
  int span;                                             /* the product of the sizes */
  uint32_t mask;                                        /* of tess_digit_bit */
  int sizes[TESS_MAX_DIGITS], strides[TESS_MAX_DIGITS]; /* the most significant first */
} tess_digits;

/* The strides of one mesh at least double, so their highest bits tell them apart. */
static inline uint32_t tess_digit_bit(int stride) {
  return 1U << (31 - __builtin_clz((unsigned)stride));
}

static inline void tess_digits_append(tess_digits *digits, int size, int stride) {
  digits->sizes[digits->count] = size;
  digits->strides[digits->count++] = stride;
  digits->span *= size;
  digits->mask |= tess_digit_bit(stride);
}

/* Appends those digits of `from` whose bits are in the mask. */
static inline void tess_digits_take(tess_digits *digits, const tess_digits *from, uint32_t mask) {
  for (int i = 0; i < from->count; i++) {
    if (!(mask & tess_digit_bit(from->strides[i]))) continue;
    tess_digits_append(digits, from->sizes[i], from->strides[i]);
  }
}

/* Whether they are the first digits of `longer`, in the same mesh. */
static inline bool tess_digits_lead(const tess_digits *digits, const tess_digits *longer) {
  return digits->count <= longer->count &&
         memcmp(digits->strides, longer->strides, (size_t)digits->count * sizeof(int)) == 0;
}

static inline int tess_digits_read(const tess_digits *digits, int position) {
  int number = 0;
  for (int i = 0; i < digits->count; i++) {
    number = number * digits->sizes[i] + position / digits->strides[i] % digits->sizes[i];
  }
  return number;
}

/* The position at which they read `number`, and all other digits are 0. */
static inline int tess_digits_place(const tess_digits *digits, int number) {
  int position = 0;
  for (int i = digits->count - 1; i >= 0; i--) {
    position += number % digits->sizes[i] * digits->strides[i];
    number /= digits->sizes[i];
  }
  return position;
}

/* What these digits add to a position. */
static inline int tess_digits_keep(const tess_digits *digits, int position) {
  return tess_digits_place(digits, tess_digits_read(digits, position));
}

#endif
