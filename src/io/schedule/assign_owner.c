/* The owner layout: each chunk goes to the channel of a rank that holds most of it. Between equal
 * shares the channel that has less so far wins. */
#include "io/schedule/assign.h"

/* A rank, and its tile of the entry. */
typedef struct claim {
  int64_t tile;
  tess_box box;
  int rank;
  int64_t share; /* of the chunk at hand */
} claim;

typedef struct owner_search {
  const tess_assigner *assigner;
  tess_flat_range chunk;
  uint64_t turn; /* counts the candidates, which take the replicas in turn */
  claim best;
} owner_search;

static int64_t *lines_of(const tess_assigner *assigner, int rank) {
  return &assigner->lines[tess_channel_of(&assigner->channels, rank)];
}

static bool consider_tile(void *argument, int64_t tile, const tess_box *box) {
  owner_search *search = argument;
  const tess_assigner *assigner = search->assigner;
  const tess_holders *holders = assigner->holders;
  const int64_t share = tess_box_share(box, holders->of->shape, search->chunk).count;
  if (share < search->best.share) return true;
  const int replicas = tess_holders_replicas(holders, tile);
  for (int64_t left = tess_least(replicas, TESS_CANDIDATES); left > 0; left--) {
    const int rank = tess_holders_replica(holders, tile, (int)(search->turn++ % replicas)).rank;
    if (share > search->best.share ||
        *lines_of(assigner, rank) < *lines_of(assigner, search->best.rank)) {
      search->best = (claim){tile, *box, rank, share};
    }
  }
  return true;
}

static void find_owner(owner_search *search) {
  const tess_holders *holders = search->assigner->holders;
  const tess_flat_range chunk = search->chunk;
  tess_box boxes[TESS_MAX_RANGE_BOXES];
  const int count =
      tess_range_boxes(holders->of->shape, chunk.start, chunk.start + chunk.count, boxes);
  search->best.share = 0;
  for (int i = 0; i < count; i++) tess_holders_search(holders, &boxes[i], consider_tile, search);
}

/* The owner of a run's first chunk keeps the next few, while it has at least half of each. It has
 * all of each chunk of the run, or of none. */
static tess_run extend_run(const tess_holders *holders, const claim *owner, int64_t first,
                           bool is_whole) {
  tess_run run = {first, 1};
  for (; run.chunk_count < tess_least(TESS_CHUNKS_IN_A_ROW, holders->chunk_count - first);
       run.chunk_count++) {
    const tess_flat_range next =
        tess_holders_range(holders, (tess_run){first + run.chunk_count, 1});
    const int64_t share = tess_box_share(&owner->box, holders->of->shape, next).count;
    if (2 * share < next.count || (share == next.count) != is_whole) break;
  }
  return run;
}

static void assign_entry(tess_assigner *assigner, owner_search *search) {
  const tess_holders *holders = assigner->holders;
  const claim *owner = &search->best;
  for (int64_t chunk = 0; chunk < holders->chunk_count;) {
    search->chunk = tess_holders_range(holders, (tess_run){chunk, 1});
    find_owner(search);
    const bool is_whole = owner->share == search->chunk.count;
    const tess_run run = extend_run(holders, owner, chunk, is_whole);
    *lines_of(assigner, owner->rank) += tess_holders_lines(holders, run);
    tess_assigner_emit(assigner, run, tess_channel_of(&assigner->channels, owner->rank),
                       is_whole ? tess_assigner_sole(assigner, owner->tile, owner->rank) : -1);
    chunk += run.chunk_count;
  }
}

void tess_assign_to_owners(tess_assigner *assigner, const tess_distribution *entries,
                           int64_t count) {
  owner_search search = {assigner};
  for (assigner->entry = 0; assigner->entry < count; assigner->entry++) {
    TESS_OPEN_HOLDERS(holders, &entries[assigner->entry], assigner->channels.rank_count);
    assigner->holders = &holders;
    assign_entry(assigner, &search);
    assigner->holders = NULL;
  }
}
