/* When a wait spins, yields and sleeps. */
#include "comm/pace.h"

#include <linux/futex.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/clock.h"

/* A peer on another core answers within the first polls, which do not even read the clock. */
enum { EAGER_POLLS = 64 };
static const double SPIN_SECONDS = 50e-6, YIELD_SECONDS = 2e-3;
static const double SLEEP_SHARE = 1.0 / 64, LEAST_SLEEP = 10e-6, MOST_SLEEP = 4e-3;

/* A slow yield went to a process that keeps its whole time slice, whereas a sleeper gets the core
 * back as it wakes. A quick one saves some time over a sleep. While the balance is too far on the
 * losing side, each slow yield stops yields for a multiple of the time that it lost. */
static const double SLOW_YIELD = 500e-6, QUICK_YIELD_GAIN = 20e-6, MOST_YIELD_LOSS = 10e-3;
static const double PAUSE_FACTOR = 32, MOST_PAUSE = 0.25;

/* MPI may pass a large message through small buffers, a few in each poll, and does not say so. The
 * sign of it is a run of slow polls, which a wait looks for in bursts of polling. */
enum { LARGE_BYTES = 256 << 10, SLOW_POLLS_OF_A_TRANSFER = 6 };
static const double SLOW_POLL = 2e-6, COLD_POLL_DECAY = 0.75, BURST_SECONDS = 200e-6;
static const double BURST_PERIOD_SHARE = 1.0 / 8, MOST_BURST_PERIOD = 1.0 / 16;

enum { AWAKE, ASLEEP };

bool tess_doorbell_is_armed(const tess_doorbell *doorbell) {
  return atomic_load_explicit(doorbell, memory_order_relaxed) == ASLEEP;
}

/* No fence orders the caller's write before this load. A ring that is missed costs one sleep. */
void tess_doorbell_ring(tess_doorbell *doorbell) {
  if (!tess_doorbell_is_armed(doorbell)) return;
  if (atomic_exchange(doorbell, AWAKE) == ASLEEP) syscall(SYS_futex, doorbell, FUTEX_WAKE, 1);
}

/* The doorbell is armed one poll ahead, which sees whatever was written too early to ring it. */
static void sleep_for(tess_pacer *pacer, double seconds) {
  tess_doorbell *doorbell = pacer->pace->doorbell;
  const struct timespec span = {.tv_nsec = (long)(1e9 * seconds)};
  pacer->sleeps = true;
  if (!doorbell) {
    nanosleep(&span, NULL);
  } else if (!pacer->armed) {
    atomic_store(doorbell, ASLEEP);
    pacer->armed = true;
  } else {
    syscall(SYS_futex, doorbell, FUTEX_WAIT, ASLEEP, &span);
    pacer->armed = atomic_load(doorbell) == ASLEEP;
    if (!pacer->armed) pacer->quiet_since = tess_seconds();
  }
}

static void yield(tess_pace *pace, double now) {
  sched_yield();
  const double lost = tess_seconds() - now;
  const double loss = pace->yield_loss + (lost > SLOW_YIELD ? lost : -QUICK_YIELD_GAIN);
  pace->yield_loss = fmin(fmax(loss, 0), MOST_YIELD_LOSS);
  if (loss > MOST_YIELD_LOSS) pace->next_yield = now + lost + fmin(PAUSE_FACTOR * lost, MOST_PAUSE);
}

/* Whether to poll again without sleeping. A transfer moves only while both of its ends poll, so
 * bursts begin at multiples of a power of two on the clock, which a node's ranks share. */
static bool is_in_burst(tess_pacer *pacer, double now) {
  const double poll = now - pacer->poll_start;
  if (pacer->fastest_poll == 0 || poll < pacer->fastest_poll) pacer->fastest_poll = poll;
  if (pacer->poll_start < pacer->burst_end && poll > SLOW_POLL + 2 * pacer->fastest_poll) {
    pacer->burst_end = now + BURST_SECONDS;
    if (++pacer->slow_polls >= SLOW_POLLS_OF_A_TRANSFER) pacer->quiet_since = now;
  }
  if (now < pacer->burst_end) return true;
  /* Every poll after a sleep is slow, on cold caches, so it is compared with the last ones. */
  const bool stands_out = pacer->cold_poll > 0 && poll > SLOW_POLL + 3 * pacer->cold_poll;
  pacer->cold_poll = fmax(poll, COLD_POLL_DECAY * pacer->cold_poll);
  if (now < pacer->next_burst && !stands_out) return false;
  const double wanted = fmax(BURST_PERIOD_SHARE * (now - pacer->quiet_since), BURST_SECONDS);
  const double period = fmin(exp2(ceil(log2(wanted))), MOST_BURST_PERIOD);
  pacer->next_burst = (floor(now / period) + 1) * period;
  pacer->burst_end = now + BURST_SECONDS;
  pacer->slow_polls = 0;
  return true;
}

void tess_pacer_rest(tess_pacer *pacer) {
  tess_pace *pace = pacer->pace;
  if (++pacer->polls <= EAGER_POLLS && !pace->shares_core) return;
  const double now = tess_seconds();
  if (pacer->quiet_since == 0 || pacer->completions != pace->completions) {
    pacer->completions = pace->completions;
    pacer->quiet_since = now;
    pacer->next_burst = 0;
  }
  const bool large = pace->polled_bytes >= LARGE_BYTES;
  const bool bursts = large && is_in_burst(pacer, now);
  const double quiet = now - pacer->quiet_since;
  const bool contended = now < pace->next_yield;
  const bool spins = !pace->shares_core && (bursts || quiet < SPIN_SECONDS);
  if (!spins && !contended && (bursts || quiet < YIELD_SECONDS)) {
    yield(pace, now);
  } else if (!spins) {
    const double seconds = fmin(fmax(SLEEP_SHARE * quiet, LEAST_SLEEP), MOST_SLEEP);
    sleep_for(pacer, large ? fmin(seconds, fmax(pacer->next_burst - now, 0)) : seconds);
  }
  if (large) pacer->poll_start = tess_seconds();
}

void tess_pacer_end(tess_pacer *pacer) {
  if (pacer->armed) atomic_store(pacer->pace->doorbell, AWAKE);
}
