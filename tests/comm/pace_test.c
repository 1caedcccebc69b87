/* When a wait spins, yields and sleeps, on a clock that the test advances. */
#include "comm/pace.h"

#include <math.h>
#include <time.h>

#include "harness/check.h"

static const double EMPTY_POLL = 0.2e-6, COPYING_POLL = 10e-6, WAKING = 15e-6, TIMER_SLACK = 50e-6;

typedef struct usage {
  double asleep, away; /* seconds in sleeps, and in yields */
  int64_t yields, sleeps;
} usage;

static double now = 1000, yield_seconds;
static usage used;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time) {
  (void)clock;
  *time = (struct timespec){(time_t)now, (long)(1e9 * (now - floor(now)))};
  return 0;
}

int __wrap_sched_yield(void);
int __wrap_sched_yield(void) {
  now += yield_seconds;
  used.away += yield_seconds;
  used.yields++;
  return 0;
}

int __wrap_nanosleep(const struct timespec *span, struct timespec *left);
int __wrap_nanosleep(const struct timespec *span, struct timespec *left) {
  (void)left;
  const double seconds = 1e-9 * (double)span->tv_nsec + TIMER_SLACK;
  now += seconds + WAKING;
  used.asleep += seconds;
  used.sleeps++;
  return 0;
}

/* The peer is `late`, and then MPI needs some polls that copy, with an empty one after each.
 * Returns how long it all took. */
static double wait_for(tess_pace *pace, double late, int copies) {
  const double start = now;
  tess_pacer pacer = {pace};
  for (bool copied = false; now < start + late || copies > 0; tess_pacer_rest(&pacer)) {
    copied = !copied && now >= start + late;
    copies -= copied;
    now += copied ? COPYING_POLL : EMPTY_POLL;
  }
  tess_pacer_end(&pacer);
  return now - start;
}

TEST(a_short_wait_makes_no_system_call) {
  used = (usage){0};
  wait_for(&(tess_pace){0}, 40e-6, 0);
  assert_int_equal(used.yields + used.sleeps, 0);
}

TEST(a_long_wait_takes_under_a_twentieth_of_a_core) {
  for (int kind = 0; kind < 4; kind++) {
    used = (usage){0};
    tess_pace pace = {.shares_core = kind & 1, .polled_bytes = kind & 2 ? 1 << 24 : 0};
    const double seconds = wait_for(&pace, 1, 0);
    assert_true(used.asleep > 0.95 * seconds);
  }
}

TEST(sleeping_adds_little_to_a_wait_of_any_length) {
  for (int doublings = 0; doublings < 20; doublings++) {
    const double late = ldexp(20e-6, doublings);
    assert_true(wait_for(&(tess_pace){0}, late, 0) < late + fmin(0.06 * late, 4.1e-3));
  }
}

TEST(a_transfer_that_polling_drives_is_polled_throughout) {
  enum { COPIES = 30000 };
  tess_pace pace = {.polled_bytes = 1 << 30};
  used = (usage){0};
  wait_for(&pace, 0, COPIES);
  assert_int_equal(used.sleeps, 0);
  assert_true(wait_for(&pace, 3, COPIES) < 3 + 1.1 * COPIES * COPYING_POLL);
}

TEST(a_busy_neighbour_is_seldom_handed_a_time_slice) {
  tess_pace pace = {.shares_core = true};
  double seconds = 0;
  used = (usage){0};
  yield_seconds = 3e-3;
  for (int i = 0; i < 10000; i++) seconds += wait_for(&pace, 20e-6, 0);
  yield_seconds = 0;
  assert_true(used.away < 0.05 * seconds);

  now += 1; /* the neighbour has gone */
  used = (usage){0};
  wait_for(&pace, 20e-6, 0);
  assert_int_equal(used.sleeps, 0);
}

UNIT_MAIN
