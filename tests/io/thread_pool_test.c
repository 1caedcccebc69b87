/* Turns at the disk, and waits for a lane, with work that only counts. */
#include "io/storage/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "harness/check.h"

enum { TURNS = 3, REQUESTS = 8 * TESS_MOST_THREADS };

typedef struct tally {
  _Atomic int at_disk, done[TESS_LANES];
  _Atomic bool was_crowded;
  pthread_barrier_t all_threads;
} tally;

static void use_disk(tally *seen) {
  if (++seen->at_disk > TURNS) seen->was_crowded = true;
  sched_yield();
  seen->at_disk--;
}

/* Staged work ends only when every thread has some, which takes turns that were passed on. */
static tess_status work(void *owner, tess_lane lane, int64_t index, char *bounce) {
  (void)index, (void)bounce;
  tally *seen = owner;
  use_disk(seen);
  if (lane == TESS_LANE_STAGED) {
    tess_thread_pool_pass_turn();
    pthread_barrier_wait(&seen->all_threads);
  }
  seen->done[lane]++;
  return TESS_OK;
}

TEST(few_threads_have_the_disk_and_the_others_go_on_with_their_work) {
  tally seen = {0};
  pthread_barrier_init(&seen.all_threads, NULL, TESS_MOST_THREADS);
  tess_thread_pool *pool = tess_thread_pool_create(work, &seen);
  tess_thread_pool_limit_turns(pool, TURNS);
  assert_int_equal(tess_thread_pool_start(pool, TESS_MOST_THREADS), TESS_OK);
  tess_thread_pool_offer(pool, TESS_LANE_OWN, REQUESTS);
  for (int count = TESS_MOST_THREADS; count <= REQUESTS; count += TESS_MOST_THREADS) {
    tess_thread_pool_offer(pool, TESS_LANE_STAGED, count);
    tess_thread_pool_await(pool, TESS_LANE_STAGED, count);
    assert_int_equal(seen.done[TESS_LANE_STAGED], count);
  }
  assert_int_equal(tess_thread_pool_finish(pool), TESS_OK);
  assert_int_equal(seen.done[TESS_LANE_OWN], REQUESTS);
  assert_false(seen.was_crowded);
  tess_thread_pool_free(pool);
  pthread_barrier_destroy(&seen.all_threads);
}

UNIT_MAIN
