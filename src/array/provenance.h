/* Which array a view was made from, and whether that base has been written since.
 *
 * Arrays are values, so a view does not follow its base, as it would in NumPy. A save or a restore
 * uses this record to warn a program that expects it to. The record follows the calls that were
 * made, not the buffers, because a reshape that shares a buffer on one rank count copies on
 * another. All of it is local, and may differ between ranks. */
#ifndef TESS_ARRAY_PROVENANCE_H
#define TESS_ARRAY_PROVENANCE_H

#include "array/array.h"

typedef enum tess_derivation {
  TESS_DERIVED_BY_DETACH, /* the same array off the tape, which is also how to take a snapshot */
  TESS_DERIVED_AS_VIEW,   /* a reshape, a slice and the like */
  TESS_DERIVED_AS_COPY    /* a cast or a reshard that had to copy */
} tess_derivation;

typedef struct tess_provenance {
  int64_t references;
  const tess_array *array; /* NULL once it has been released */
  int64_t writes;
  char *restored_view; /* the entry of a view that was restored in this array's stead, or NULL */

  /* NULL unless the array was derived from another, and has not been written since. */
  struct tess_provenance *base;
  int64_t base_writes; /* at that time */
  tess_derivation derivation;
  struct tess_memory_sample *sample; /* of the base, if it is wrapped */
} tess_provenance;

/* Records that the new array `result` was made from `base`, and returns it. NULL passes by. */
tess_array *tess_provenance_link(tess_array *result, tess_array *base, tess_derivation derivation);

/* The same, as a view if the two share a buffer, and otherwise as a copy. */
tess_array *tess_provenance_link_by_buffer(tess_array *result, tess_array *base);

/* An array that is written has values of its own, and no base any more. */
void tess_provenance_note_write(tess_provenance *provenance);

/* Warns, once, that the array is being read after a restore into a view of it. */
void tess_provenance_note_read(tess_provenance *provenance);

/* For an array that is being destroyed. */
void tess_provenance_release(tess_provenance *provenance);

/* Whether the base has changed since the array was made from it. The caller's own memory changes
 * without a call, so a sample of it is compared; where that cannot be read, it counts as changed.
 */
bool tess_provenance_base_has_changed(const tess_provenance *provenance);

#endif
