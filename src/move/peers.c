/* A plan's peers, as a flag for each rank. */
#include "move/peers.h"

static void mark_peers(const tess_plan *plan, bool *marks, bool mark) {
  for (const tess_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    for (int64_t i = 0; i < stage->send_count; i++) marks[stage->sends[i].peer] = mark;
    for (int64_t i = 0; i < stage->receive_count; i++) marks[stage->receives[i].peer] = mark;
  }
}

static bool has_marked_peer(const tess_plan *plan, const bool *marks) {
  for (const tess_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    for (int64_t i = 0; i < stage->send_count; i++) {
      if (marks[stage->sends[i].peer]) return true;
    }
    for (int64_t i = 0; i < stage->receive_count; i++) {
      if (marks[stage->receives[i].peer]) return true;
    }
  }
  return false;
}

bool tess_peers_overlap(const tess_plan *a, const tess_plan *b, int rank, bool *marks) {
  mark_peers(a, marks, true);
  marks[rank] = false;
  const bool overlap = has_marked_peer(b, marks);
  mark_peers(a, marks, false);
  return overlap;
}
