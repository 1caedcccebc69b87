/* LZF is a series of items. A first byte below 32 is followed by that many bytes and one, as they
 * are. Any other has a length in its top 3 bits, and the top of a distance back in the rest. */
#include "io/formats/lzf.h"

#include <hdf5.h>
#include <string.h>

enum { LZF_FILTER = 32000, FIRST_REPEAT = 32, LONG_REPEAT = 7 };

size_t tess_lzf_expand(const uint8_t *packed, size_t size, uint8_t *plain) {
  size_t made = 0;
  for (size_t at = 0; at < size;) {
    const size_t first = packed[at++];
    if (first < FIRST_REPEAT) {
      if (size - at <= first) return 0;
      if (plain) memcpy(plain + made, packed + at, first + 1);
      at += first + 1;
      made += first + 1;
      continue;
    }
    const size_t is_long = first / FIRST_REPEAT == LONG_REPEAT;
    if (size - at <= is_long) return 0;
    const size_t length = 2 + first / FIRST_REPEAT + (is_long ? packed[at++] : 0);
    const size_t distance = 1 + first % FIRST_REPEAT * 256 + packed[at++];
    if (distance > made) return 0;
    for (size_t i = made; plain && i < made + length; i++) plain[i] = plain[i - distance];
    made += length;
  }
  return made;
}

/* h5py's third parameter is the size of a chunk, which HDF5 reads whatever a filter gives it. */
static size_t run_filter(unsigned flags, size_t parameter_count, const unsigned parameters[],
                         size_t size, size_t *capacity, void **buffer) {
  const size_t length = flags & H5Z_FLAG_REVERSE ? tess_lzf_expand(*buffer, size, NULL) : 0;
  if (length == 0 || (parameter_count > 2 && length < parameters[2])) return 0;
  void *plain = H5allocate_memory(length, false);
  if (!plain) return 0;
  tess_lzf_expand(*buffer, size, plain);
  H5free_memory(*buffer);
  *buffer = plain;
  *capacity = length;
  return length;
}

void tess_lzf_offer(int filter) {
  static const H5Z_class2_t lzf = {.version = H5Z_CLASS_T_VERS,
                                   .id = LZF_FILTER,
                                   .decoder_present = true,
                                   .name = "lzf",
                                   .filter = run_filter};
  if (filter == LZF_FILTER && H5Zfilter_avail(LZF_FILTER) <= 0) H5Zregister(&lzf);
}
