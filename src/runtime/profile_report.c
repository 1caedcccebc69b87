/* The profiles of all ranks as one table, and as one trace in the JSON that Perfetto opens. The
 * first rank takes them one at a time, so its memory does not grow with the ranks. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "core/integer.h"
#include "core/status.h"
#include "core/text.h"
#include "runtime/profile.h"

static const char WAITING_FOR[] = "the ranks' profiles";

typedef struct report {
  int rank_count;
  tess_profile *totals; /* seconds and bytes are summed, and calls are the most of any rank */
  FILE *trace;
  int64_t lost_events;
} report;

static void add_rows(report *all, const tess_profile *one, int rank) {
  TESS_AUTO_FREE int *places = TESS_NEW(int, one->row_count);
  for (int i = 0; i < one->row_count; i++) {
    const tess_profile_row *row = &one->rows[i];
    if (i > 0) places[i] = tess_profile_row_of(all->totals, places[row->parent], row->name);
    tess_profile_row *total = &all->totals->rows[places[i]];
    total->calls = tess_most(total->calls, row->calls);
    total->sent_bytes += row->sent_bytes;
    total->seconds += row->seconds;
    if (row->seconds <= total->most_seconds) continue;
    total->most_seconds = row->seconds;
    total->slowest = rank;
  }
}

static void write_event(FILE *trace, const char *before, json_t *event) {
  fputs(before, trace);
  json_dumpf(event, trace, JSON_COMPACT | JSON_REAL_PRECISION(15));
  json_decref(event);
}

/* Times are in microseconds. A rank is a process, and the first rank's name begins the list. */
static void write_events(report *all, const tess_profile *one, int rank) {
  TESS_AUTO_FREE char *name = tess_format("rank %d", rank);
  write_event(all->trace, rank == 0 ? "{\"traceEvents\":[\n" : ",\n",
              json_pack("{ss ss si si s{ss}}", "ph", "M", "name", "process_name", "pid", rank + 1,
                        "tid", rank + 1, "args", "name", name));
  for (const tess_profile_event *e = one->events; e && e < one->events + one->event_count; e++) {
    write_event(
        all->trace, ",\n",
        json_pack("{ss ss si si sf sf}", "ph", "X", "name", one->rows[e->row].name, "pid", rank + 1,
                  "tid", rank + 1, "ts", 1e6 * e->start, "dur", 1e6 * e->seconds));
  }
  all->lost_events += one->lost_events;
}

static void add_rank(report *all, const tess_profile *one, int rank) {
  add_rows(all, one, rank);
  if (all->trace) write_events(all, one, rank);
}

static int by_time(const void *left, const void *right, void *rows) {
  const tess_profile_row *all = rows;
  const double a = all[*(const int *)left].seconds, b = all[*(const int *)right].seconds;
  return (a < b) - (a > b);
}

static void print_rows(const report *all, int index, int depth) {
  tess_profile_row *rows = all->totals->rows;
  const tess_profile_row *row = &rows[index];
  const double mean = row->seconds / all->rank_count;
  fprintf(stderr, "%9" PRId64 " %10.4f %6.1f%% %9.2f %7d %11.3f  %*s%s\n", row->calls, mean,
          100 * row->seconds / rows[0].seconds, mean > 0 ? row->most_seconds / mean : 1,
          row->slowest, (double)row->sent_bytes / (1 << 20), 2 * depth, "", row->name);
  TESS_AUTO_FREE int *children = NULL;
  int count = 0;
  for (int child = row->first_child; child; child = rows[child].next_sibling) {
    *TESS_PUSH(children, count) = child;
  }
  if (count > 1) qsort_r(children, (size_t)count, sizeof *children, by_time, rows);
  for (int i = 0; i < count; i++) print_rows(all, children[i], depth + 1);
}

static void print_table(const report *all) {
  fprintf(stderr, "tessera: the profile of %d rank%s\n%9s %10s %7s %9s %7s %11s  %s\n",
          all->rank_count, all->rank_count == 1 ? "" : "s", "calls", "mean s", "share", "imbalance",
          "slowest", "sent MiB", "operation");
  print_rows(all, 0, 0);
}

static tess_status fail_to_write(const char *path) {
  return tess_fail(TESS_ERROR_IO, "cannot write the trace to %s (TESSERA_TRACE): %s", path,
                   strerror(errno));
}

tess_status tess_trace_check_path(const char *path) {
  FILE *trace = fopen(path, "ae");
  return trace && fclose(trace) == 0 ? TESS_OK : fail_to_write(path);
}

static tess_status close_trace(report *all, const char *path) {
  fputs("\n]}\n", all->trace);
  const bool failed = ferror(all->trace);
  if (fclose(all->trace) != 0 || failed) return fail_to_write(path);
  if (all->lost_events > 0) {
    tess_warn("the trace is full: it lacks the last %" PRId64 " spans", all->lost_events);
  }
  return TESS_OK;
}

static void send_profile(tess_comm *comm, const tess_profile *mine) {
  tess_comm_send(comm, 0, mine, sizeof *mine, WAITING_FOR);
  tess_comm_send(comm, 0, mine->rows, mine->row_count * (int)sizeof *mine->rows, WAITING_FOR);
  tess_comm_send(comm, 0, mine->events, (int)(mine->event_count * sizeof *mine->events),
                 WAITING_FOR);
}

static tess_profile *receive_profile(tess_comm *comm, int rank) {
  tess_profile *one = TESS_NEW(tess_profile, 1);
  tess_comm_receive(comm, rank, one, sizeof *one, WAITING_FOR);
  one->rows = TESS_NEW(tess_profile_row, one->row_count);
  one->events = TESS_NEW(tess_profile_event, one->event_count);
  tess_comm_receive(comm, rank, one->rows, one->row_count * (int)sizeof *one->rows, WAITING_FOR);
  tess_comm_receive(comm, rank, one->events, (int)(one->event_count * sizeof *one->events),
                    WAITING_FOR);
  return one;
}

static tess_status gather(const tess_profile *mine, tess_comm *comm, bool prints,
                          const char *trace_path) {
  TESS_AUTO(tess_profile) totals = tess_profile_create(0);
  report all = {comm->rank_count, totals, .trace = trace_path ? fopen(trace_path, "we") : NULL};
  tess_status status = trace_path && !all.trace ? fail_to_write(trace_path) : TESS_OK;
  add_rank(&all, mine, 0);
  for (int rank = 1; rank < comm->rank_count; rank++) {
    TESS_AUTO(tess_profile) one = receive_profile(comm, rank);
    add_rank(&all, one, rank);
  }
  if (all.trace) status = close_trace(&all, trace_path);
  if (prints) print_table(&all);
  return status;
}

tess_status tess_profile_report(tess_profile *profile, tess_comm *comm, bool prints,
                                const char *trace_path) {
  tess_span_end(profile);
  tess_comm_barrier(comm);
  const double timeout = comm->timeout;
  comm->timeout = 0; /* all have come, and a long trace takes seconds to write */
  if (comm->rank != 0) send_profile(comm, profile);
  const tess_status status =
      tess_comm_agree(comm, comm->rank == 0 ? gather(profile, comm, prints, trace_path) : TESS_OK);
  comm->timeout = timeout;
  return status;
}
