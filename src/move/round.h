/* One round of a stage: its pieces as copies, sums and messages. Each piece takes one of three
 * routes, and one that travels in messages sends a slice in each round. */
#ifndef TESS_MOVE_ROUND_H
#define TESS_MOVE_ROUND_H

#include "move/environment.h"
#include "move/side.h"

typedef struct tess_stage_work {
  const tess_stage *stage;
  tess_dtype dtype;
  tess_reduction reduction;
  const tess_move_side *source, *target;
} tess_stage_work;

typedef enum tess_route { TESS_ROUTE_OWN, TESS_ROUTE_LENT, TESS_ROUTE_CARRIED } tess_route;

typedef struct tess_round {
  const tess_move_environment *environment;
  tess_queue *queue;
  bool staged; /* device memory travels through pinned scratch */

  tess_stage_work work;
  int64_t size; /* of an element */
  bool lends;   /* node peers read this stage's source in place */
  int64_t index, count;
  tess_strided *loans; /* the tiles that have been borrowed, by rank */

  TESS_VECTOR(tess_message) sends, receives;
  TESS_VECTOR(tess_copy) copies;
  TESS_VECTOR(tess_combine) combines;
  TESS_VECTOR(tess_strided) terms;
} tess_round;

/* Makes it the only round of `work`. */
void tess_round_reset(tess_round *round, const tess_stage_work *work);
void tess_round_free_lists(tess_round *round);

static inline tess_route tess_round_route(const tess_round *round, const tess_piece *piece) {
  tess_shared_memory *shared = round->environment->comm->shared_memory;
  if (piece->peer == round->environment->comm->rank) return TESS_ROUTE_OWN;
  return round->lends && tess_shared_memory_reaches(shared, piece->peer) ? TESS_ROUTE_LENT
                                                                         : TESS_ROUTE_CARRIED;
}

/* Lists the round's messages, and packs those that cannot be sent as they lie. Returns the bytes
 * of scratch that they take. With NULL scratch it only measures. */
int64_t tess_round_pack(tess_round *round, char *scratch);

/* For a plain stage: copies the whole of each piece of one route, and what the messages brought. */
void tess_round_copy(tess_round *round, tess_route route);
void tess_round_unpack(tess_round *round);

/* For a reduction, once the loans and the messages are there: this round's slice of every sum. */
void tess_round_reduce(tess_round *round);

#endif
