/* The deadline of a wait, and the roll call that follows it. Once the roll is called the job will
 * end, so no request is completed and the link's errors, such as a lost peer's, are passed over.
 * A link without notices has no roll call, and the job just ends. */
#include "comm/roll_call.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/status.h"

enum { ANSWER_BYTES = 160, MOST_RUNS = 16, LISTEN_MICROSECONDS = 1000 };

static const double ANSWER_SECONDS = 1;
/* A rank that has not looked for longer was not waiting: its job was suspended, say. */
static const double LONGEST_GAP_SECONDS = 1;
/* Higher ranks call the roll later, by up to this, so that most ranks answer and few call. */
static const double STAGGER_SECONDS = 0.25;

static void describe_wait(const tess_comm *comm, const tess_watch *watch, char *words) {
  snprintf(words, ANSWER_BYTES, "in %s for %s", comm->operation, watch->what);
}

static void answer(const tess_comm *comm, tess_watch *watch) {
  static _Thread_local char words[ANSWER_BYTES]; /* the message may outlast the wait */
  for (int caller; (caller = comm->link->take(comm->link, TESS_NOTICE_ROLL_CALL, NULL, 0)) >= 0;) {
    if (!watch->answered) describe_wait(comm, watch, words);
    watch->answered = true;
    comm->link->post(comm->link, caller, TESS_NOTICE_ANSWER, words, ANSWER_BYTES);
  }
}

/* Such as "1, 4-7, ...". */
static void list_absent(FILE *text, const bool *present, int count) {
  for (int rank = 0, runs = 0; rank < count; rank++) {
    if (present[rank]) continue;
    if (runs == MOST_RUNS) {
      fputs(", ...", text);
      return;
    }
    const int first = rank;
    while (rank + 1 < count && !present[rank + 1]) rank++;
    fprintf(text, "%s%d", runs++ ? ", " : "", first);
    if (rank > first) fprintf(text, "-%d", rank);
  }
}

typedef struct roll {
  bool *present;
  int absent;
  int elsewhere; /* the first rank that waits for something else, or -1 */
  char its_words[ANSWER_BYTES];
} roll;

static roll call_roll(const tess_comm *comm, tess_watch *watch) {
  roll found = {TESS_NEW(bool, comm->rank_count), comm->rank_count - 1, -1};
  char mine[ANSWER_BYTES], theirs[ANSWER_BYTES];
  describe_wait(comm, watch, mine);
  found.present[comm->rank] = true;
  for (int peer = 0; peer < comm->rank_count; peer++) {
    if (peer != comm->rank) comm->link->post(comm->link, peer, TESS_NOTICE_ROLL_CALL, NULL, 0);
  }
  /* It listens for as long as answers keep coming. */
  for (double heard = tess_seconds(); found.absent > 0;) {
    answer(comm, watch);
    const double now = tess_seconds();
    const int peer = comm->link->take(comm->link, TESS_NOTICE_ANSWER, theirs, ANSWER_BYTES);
    if (peer < 0) {
      if (now - heard > ANSWER_SECONDS) break;
      usleep(LISTEN_MICROSECONDS);
      continue;
    }
    heard = now;
    found.present[peer] = true;
    found.absent--;
    if (strcmp(mine, theirs) == 0 || (found.elsewhere >= 0 && found.elsewhere < peer)) continue;
    found.elsewhere = peer;
    memcpy(found.its_words, theirs, ANSWER_BYTES);
  }
  return found;
}

static void report_roll(const tess_comm *comm, tess_watch *watch, char *findings, size_t capacity) {
  const roll found = call_roll(comm, watch);
  FILE *text = fmemopen(findings, capacity - 1, "w");
  if (text && found.absent > 0) {
    fputs(found.absent == 1 ? "; rank " : "; ranks ", text);
    list_absent(text, found.present, comm->rank_count);
    fputs(found.absent == 1 ? " has not arrived" : " have not arrived", text);
  } else if (text && comm->rank_count > 1) {
    fputs("; all ranks are waiting, so they may have made different calls (TESSERA_CHECK=1)", text);
  }
  if (text && found.elsewhere >= 0) {
    fprintf(text, "; rank %d waits %s", found.elsewhere, found.its_words);
  }
  if (text) fclose(text);
}

__attribute__((noreturn)) static void end_job(const tess_comm *comm, tess_watch *watch) {
  char findings[1024] = "";
  if (comm->link->take) report_roll(comm, watch, findings, sizeof findings);
  tess_fatal(TESS_ERROR_TIMEOUT, "waited for %s for more than %g s (TESSERA_TIMEOUT)%s",
             watch->what, comm->timeout, findings);
}

void tess_watch_keep(tess_comm *comm, tess_watch *watch) {
  if (comm->link->take) answer(comm, watch);
  if (comm->timeout == 0) return;
  const double now = tess_seconds();
  if (watch->looked > 0) watch->waited += fmin(now - watch->looked, LONGEST_GAP_SECONDS);
  watch->looked = now;
  const double late = watch->waited - comm->timeout;
  if (late <= 0) return;
  const double turn = STAGGER_SECONDS * log2(comm->rank + 1) / log2(comm->rank_count + 1);
  if (late > turn + (watch->answered ? 3 * ANSWER_SECONDS : 0)) end_job(comm, watch);
}
