/* Recording one rank's spans. */
#include "runtime/profile.h"

#include <stdio.h>
#include <string.h>

#include "core/clock.h"

enum { MOST_CHILDREN = 256 };

tess_profile *tess_profile_create(int64_t most_events) {
  tess_profile *profile = TESS_NEW(tess_profile, 1);
  profile->most_events = most_events;
  profile->origin = tess_seconds();
  *TESS_PUSH(profile->rows, profile->row_count) =
      (tess_profile_row){"the whole run", .calls = 1, .opened = profile->origin};
  return profile;
}

void tess_profile_free(tess_profile *profile) {
  if (!profile) return;
  free(profile->rows);
  free(profile->events);
  free(profile);
}

int tess_profile_row_of(tess_profile *profile, int parent, const char *name) {
  int children = 0;
  const int newest = profile->rows[parent].first_child;
  for (int row = newest; row; row = profile->rows[row].next_sibling, children++) {
    if (strncmp(profile->rows[row].name, name, TESS_PROFILE_NAME_BYTES - 1) == 0) return row;
  }
  if (children > MOST_CHILDREN) return newest;
  tess_profile_row made = {.parent = parent, .next_sibling = newest};
  snprintf(made.name, sizeof made.name, "%s", children == MOST_CHILDREN ? "all others" : name);
  *TESS_PUSH(profile->rows, profile->row_count) = made;
  return profile->rows[parent].first_child = profile->row_count - 1;
}

void tess_span_begin(tess_profile *profile, const char *name, int64_t calls, int64_t sent_bytes) {
  if (!profile) return;
  profile->current = tess_profile_row_of(profile, profile->current, name);
  tess_profile_row *row = &profile->rows[profile->current];
  row->calls += calls;
  for (int at = profile->current; sent_bytes > 0; at = profile->rows[at].parent) {
    profile->rows[at].sent_bytes += sent_bytes;
    if (at == 0) break;
  }
  row->opened = tess_seconds();
}

void tess_span_end(tess_profile *profile) {
  if (!profile) return;
  tess_profile_row *row = &profile->rows[profile->current];
  const double seconds = tess_seconds() - row->opened;
  row->seconds += seconds;
  if (profile->event_count < profile->most_events) {
    *TESS_PUSH(profile->events, profile->event_count) =
        (tess_profile_event){profile->current, row->opened - profile->origin, seconds};
  } else {
    profile->lost_events++;
  }
  profile->current = row->parent;
}
