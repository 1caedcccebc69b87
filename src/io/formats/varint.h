/* bincode's integers of varying width: one byte up to 250, or a marker and 2, 4 or 8 bytes. */
#ifndef TESS_IO_FORMATS_VARINT_H
#define TESS_IO_FORMATS_VARINT_H

#include <stdint.h>
#include <string.h>

enum { TESS_VARINT_FIRST_MARKER = 251, TESS_VARINT_MOST_BYTES = 9 };

/* The bytes that follow a first byte. It is over 8 for those that no dtype may have. */
static inline int tess_varint_width(uint8_t first) {
  return first < TESS_VARINT_FIRST_MARKER ? 0 : 2 << (first - TESS_VARINT_FIRST_MARKER);
}

static inline uint64_t tess_varint_get(const uint8_t *bytes, int width) {
  uint64_t value = width == 0 ? bytes[0] : 0;
  for (int i = 0; i < width; i++) value |= (uint64_t)bytes[1 + i] << 8 * i;
  return value;
}

/* Gives the end of what it wrote. */
static inline char *tess_varint_put(char *at, uint64_t value) {
  if (value < TESS_VARINT_FIRST_MARKER) {
    *at = (char)value;
    return at + 1;
  }
  const int wider = (value > UINT16_MAX) + (value > UINT32_MAX);
  *at = (char)(TESS_VARINT_FIRST_MARKER + wider);
  memcpy(at + 1, &value, 2 << wider);
  return at + 1 + (2 << wider);
}

/* 0, -1, 1, -2, ... are 0, 1, 2, 3, ... `bits` is a two's complement integer of `size` bytes. */
static inline uint64_t tess_zigzag(uint64_t bits, int64_t size) {
  const uint64_t sign = bits >> (8 * size - 1);
  return (bits << 1 ^ -sign) & UINT64_MAX >> (64 - 8 * size);
}

static inline uint64_t tess_unzigzag(uint64_t value) { return value >> 1 ^ -(value & 1); }

#endif
