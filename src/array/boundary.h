/* The boundary of a group: how a scope on some of the ranks meets arrays and shardings from
 * outside.
 *
 * An array belongs to the group that it was made in. An operation begins by fetching its operands,
 * and from then on sees only arrays of the current group, so it need not know that there is one. */
#ifndef TESS_ARRAY_BOUNDARY_H
#define TESS_ARRAY_BOUNDARY_H

#include "array/array.h"

/* The array itself if it is the current group's, or else a handle of that group's with its values
 * and its place on the tape. If the group lacks some of the values, all the groups in lockstep with
 * it gather them. NULL, with a message, if there are none to do that. The array is ready.
 *
 * The second form is for an operand, and refuses to gather in a scope that forbids reshards. */
tess_array *tess_array_fetch(tess_array *array);
tess_array *tess_array_fetch_operand(tess_array *array);

/* Local. The same, but an array that would have to be gathered is returned as it is. */
tess_array *tess_array_fetch_in_place(tess_array *array);

/* Local. For work that is done where the tiles lie. It is tess_array_fetch, but in place of any
 * gather the innermost scope goes on to run on all the ranks that would have joined it. */
tess_array *tess_array_visit(tess_array *array);

/* Collective. Starts moving a ready array for its next use in that sharding. */
void tess_array_prefetch(tess_array *array, const tess_sharding *sharding);

/* Local. For a change to what every holder of the handle must see alike, such as its gradient. The
 * innermost scope goes on to run on the array's own group, or it fails if that is not all here. */
tess_status tess_array_join_group(const tess_array *array);

/* Whatever reads a user's array asks the first, through tess_array_await. Whatever writes to one
 * asks the second. The third is the failure that a write across the boundary gives. */
tess_status tess_array_check_read(tess_array *array);
tess_status tess_array_check_write(const tess_array *array);
tess_status tess_refuse_write(tess_context *ctx);

/* For a call on all ranks that gives the same values to an array of each group in lockstep. Once
 * the scope runs on all of them, lifting makes the array a replicated one of theirs, and lowering
 * gives it back. The check is made in the group: the array must be its own, and whole. All local.
 */
typedef struct tess_lifted_array {
  tess_array *array;
  const tess_sharding *sharding;
  struct tess_group *group;
} tess_lifted_array;
typedef TESS_VECTOR(tess_lifted_array) tess_lifted_arrays;
tess_status tess_array_check_lift(const tess_array *array);
void tess_array_lift(tess_array *array, tess_lifted_arrays *lifted);
void tess_arrays_lower(tess_lifted_arrays *lifted);

/* Local. Groups in lockstep all ask for one sharding, which cannot lie in each of them. It then
 * stands for one that is replicated over the group. Any other sharding stands for itself. */
const tess_sharding *tess_sharding_effective(const tess_sharding *asked);

/* Local. A named sharding on the mesh of a fetched array, or NULL with a message. */
const tess_sharding *tess_sharding_on_mesh_of(const tess_array *array, const char *spec);

#endif
