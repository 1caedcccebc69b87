/* A rank's NCCL communicators. */
#include "comm/transport/nccl/groups.h"

#include <string.h>
#include <time.h>

#include "core/status.h"

enum { ABORT_SECONDS = 5 };

void tess_nccl_groups_open(tess_nccl_groups *all, const tess_nccl_settings *settings) {
  tess_nccl_group *world = TESS_NEW(tess_nccl_group, 1);
  world->size = settings->peers.rank_count;
  world->ranks = TESS_NEW(int, world->size);
  for (int rank = 0; rank < world->size; rank++) world->ranks[rank] = rank;
  world->communicator =
      tess_communicator_open(settings->backend, &settings->id, world->size, settings->peers.rank);
  *all = (tess_nccl_groups){settings->peers, settings->backend, world, settings->most_groups};
}

static bool is_ready(void *communicator) { return tess_communicator_ready(communicator); }

/* Members belong to different other groups, so they must ask each other whether there is room. */
static void connect_group(tess_nccl_groups *all, const tess_collective_group *group,
                          tess_nccl_group *entry) {
  const tess_peers *peers = &all->peers;
  if (!peers->all(peers->comm, group, all->room > 0)) return;
  all->room--;
  tess_nccl_id id = {{0}};
  tess_problem problem;
  if (group->own == 0 && !tess_communicator_identify(&id, &problem)) {
    tess_fatal(TESS_ERROR_COMMUNICATION, "%s", problem.text);
  }
  peers->spread(peers->comm, group, &id, sizeof id);
  entry->communicator = tess_communicator_open(all->backend, &id, group->size, group->own);
  peers->wait(peers->comm, is_ready, entry->communicator, "NCCL to connect a group of ranks");
}

static bool serves(const tess_nccl_group *entry, const tess_collective_group *group) {
  return entry->size == group->size &&
         memcmp(entry->ranks, group->ranks, (size_t)group->size * sizeof(int)) == 0;
}

tess_communicator *tess_communicator_of(tess_nccl_groups *all, const tess_collective_group *group) {
  tess_nccl_group **link = &all->world;
  while (*link && !serves(*link, group)) link = &(*link)->next;
  if (!*link) {
    *link = TESS_NEW(tess_nccl_group, 1);
    (*link)->size = group->size;
    (*link)->ranks = tess_duplicate(group->ranks, group->size, sizeof(int));
    connect_group(all, group, *link);
  }
  return (*link)->communicator;
}

void tess_nccl_groups_check(const tess_nccl_groups *all) {
  for (const tess_nccl_group *each = all->world; each; each = each->next) {
    if (each->communicator) (void)tess_communicator_ready(each->communicator);
  }
}

static void free_list(tess_nccl_group *list) {
  while (list) {
    TESS_AUTO_FREE tess_nccl_group *first = list;
    list = first->next;
    free(first->ranks);
  }
}

static bool has_ended(void *thread) { return pthread_tryjoin_np(*(pthread_t *)thread, NULL) == 0; }

/* One by one, in an order that all members share. */
void tess_nccl_groups_close(tess_nccl_groups *all) {
  tess_nccl_group *list = TESS_TAKE(all->world);
  for (tess_nccl_group *each = list; each; each = each->next) {
    if (!each->communicator) continue;
    each->ending = tess_communicator_end(each->communicator, ncclCommDestroy);
    all->peers.wait(all->peers.comm, has_ended, &each->ending, "NCCL to close its connections");
  }
  free_list(list);
}

/* All at once: an abort waits for the GPU, which another communicator's stuck kernel may hold.
 * Nothing is freed, since a thread that the abort lets go may be in the middle of a call. */
void tess_nccl_groups_abort(tess_nccl_groups *all) {
  tess_nccl_group *list = all->world;
  for (tess_nccl_group *each = list; each; each = each->next) {
    if (each->communicator) each->ending = tess_communicator_end(each->communicator, ncclCommAbort);
  }
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += ABORT_SECONDS;
  for (tess_nccl_group *each = list; each; each = each->next) {
    if (each->communicator && pthread_timedjoin_np(each->ending, NULL, &deadline) != 0) {
      pthread_detach(each->ending);
    }
  }
}
