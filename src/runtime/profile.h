/* TESSERA_PROFILE and TESSERA_TRACE: where a rank's time goes. Spans nest, and those of one name
 * within the same outer row add up in one row. */
#ifndef TESS_RUNTIME_PROFILE_H
#define TESS_RUNTIME_PROFILE_H

#include "comm/comm.h"

/* A move's name has two shardings, and each spells out its mesh. */
enum { TESS_PROFILE_NAME_BYTES = 512 };

/* Row 0 is the whole run. A row comes after its parent, and its figures include its children's. */
typedef struct tess_profile_row {
  char name[TESS_PROFILE_NAME_BYTES];
  int parent, first_child, next_sibling; /* 0 for none */
  int64_t calls, sent_bytes;
  double seconds;
  double opened;       /* when its present span began */
  double most_seconds; /* in the totals of all ranks: those of the slowest, and its number */
  int slowest;
} tess_profile_row;

typedef struct tess_profile_event {
  int row;
  double start, seconds; /* from the profile's origin */
} tess_profile_event;

typedef struct tess_profile {
  tess_profile_row *rows;
  int row_count;
  int current; /* the row of the innermost open span */
  double origin;
  tess_profile_event *events;
  int64_t event_count;
  int64_t most_events, lost_events;
} tess_profile;

/* It keeps the first `most_events` spans for a trace. The clock starts now. */
tess_profile *tess_profile_create(int64_t most_events);
void tess_profile_free(tess_profile *profile);
TESS_DEFINE_AUTO(tess_profile, tess_profile_free)

/* The row of that name within `parent`, which is made if there is none. Past a few hundred names
 * within one parent, the rest share a row. */
int tess_profile_row_of(tess_profile *profile, int parent, const char *name);

/* Each passes a NULL profile by. A span that resumes earlier work counts no call. */
void tess_span_begin(tess_profile *profile, const char *name, int64_t calls, int64_t sent_bytes);
void tess_span_end(tess_profile *profile);

/* Collective. Ends the whole run's span. The first rank prints the table of all ranks if `prints`,
 * and writes their trace to `trace_path` unless it is NULL. */
tess_status tess_profile_report(tess_profile *profile, tess_comm *comm, bool prints,
                                const char *trace_path);

/* Local. Whether a trace could be written there, so that a bad path fails before the run. */
tess_status tess_trace_check_path(const char *path);

#endif
