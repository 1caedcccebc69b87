/* What a rank does with its core between the polls of a wait: it spins, then yields, then sleeps.
 * A sleep is a small part of the time already waited, so it adds little to any wait. */
#ifndef TESS_COMM_PACE_H
#define TESS_COMM_PACE_H

#include <stdbool.h>
#include <stdint.h>

/* A futex, in memory that a node's ranks share, by which they end each other's sleep. */
typedef _Atomic uint32_t tess_doorbell;

/* Call it after the write that the other rank waits for. It costs one load if that rank is awake.
 */
void tess_doorbell_ring(tess_doorbell *doorbell);

/* Whether its rank has waited for long enough to sleep. */
bool tess_doorbell_is_armed(const tess_doorbell *doorbell);

/* What all of a rank's waits share. */
typedef struct tess_pace {
  bool shares_core;        /* with other ranks or with NCCL's threads, so spinning delays them */
  tess_doorbell *doorbell; /* this rank's, or NULL */
  int64_t polled_bytes; /* of the transfers in flight that MPI may move only while it is polled */
  uint64_t completions; /* of such transfers */
  double yield_loss;    /* seconds that yields have lately cost, less what they saved */
  double next_yield;    /* until then the core is contended, and waits sleep instead */
} tess_pace;

/* One wait. It begins as zeros but for `pace`. */
typedef struct tess_pacer {
  tess_pace *pace;
  int64_t polls;
  uint64_t completions;
  double quiet_since; /* the last sign that the wait is getting on */
  double poll_start, fastest_poll, cold_poll;
  double burst_end, next_burst;
  int slow_polls; /* in this burst */
  bool armed;     /* peers ring the doorbell */
  bool sleeps;    /* the wait has become long */
} tess_pacer;

/* After each poll that did not end the wait, and after the one that did. */
void tess_pacer_rest(tess_pacer *pacer);
void tess_pacer_end(tess_pacer *pacer);

#endif
