/* The ranks gather hashes of their names, so a name may have any length. */
#include "comm/nodes.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <xxhash.h>

#include "comm/link/tree.h"
#include "core/options.h"
#include "core/status.h"

typedef struct address {
  uint64_t node, machine;
  int64_t rank;
} address;

static uint64_t hash_of(const char *name) { return XXH3_64bits(name, strlen(name)); }

static int by_node_and_rank(const void *first, const void *second) {
  const address *a = first, *b = second;
  if (a->node != b->node) return a->node < b->node ? -1 : 1;
  return (a->rank > b->rank) - (a->rank < b->rank);
}

/* Nodes are numbered in the order of their least ranks. This sorts `all`. */
static tess_topology *number_nodes(address *all, int count) {
  TESS_AUTO_FREE int *nodes = TESS_NEW(int, count);
  qsort(all, (size_t)count, sizeof *all, by_node_and_rank);
  for (int i = 0, first = 0; i < count; i++) {
    if (all[i].node != all[first].node) first = i;
    nodes[all[i].rank] = (int)all[first].rank;
  }
  /* Each rank now has its node's least rank, which is numbered before the others look it up. */
  for (int rank = 0, node_count = 0; rank < count; rank++) {
    nodes[rank] = nodes[rank] == rank ? node_count++ : nodes[nodes[rank]];
  }
  return tess_topology_create(nodes, count);
}

/* A core that several ranks may run on is shared among them. */
static void share_cores(tess_comm *comm, const tess_tree *machine) {
  cpu_set_t mine;
  int64_t users[CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof mine, &mine) != 0) memset(&mine, 0, sizeof mine);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) users[cpu] = CPU_ISSET(cpu, &mine) != 0;
  tess_tree_all_reduce(machine, users, CPU_SETSIZE, TESS_SUM);
  double share = 1e-6; /* so that three thirds make a core */
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (CPU_ISSET(cpu, &mine)) share += 1 / (double)users[cpu];
  }
  comm->pace.shares_core = share < 1;
  comm->cores = share < 1 ? 1 : (int)share;
}

tess_status tess_comm_find_nodes(tess_comm *comm) {
  const char *machine = comm->link->machine, *named = tess_setting_text("TESSERA_NODE", NULL);
  const address mine = {hash_of(named ? named : machine), hash_of(machine), comm->rank};
  TESS_AUTO_FREE address *all = TESS_NEW(address, comm->rank_count);
  TESS_AUTO_FREE int *machine_ranks = TESS_NEW(int, comm->rank_count);
  tess_comm_all_gather(comm, &mine, all, sizeof mine);
  for (int rank = 0; rank < comm->rank_count; rank++) {
    if (all[rank].rank != rank) {
      return tess_fail(TESS_ERROR_ARGUMENT,
                       "the link's all_gather has rank %" PRId64
                       " in place %d: give each rank its "
                       "own number, and gather in that order",
                       all[rank].rank, rank);
    }
    if (rank == comm->rank) comm->machine_rank = comm->machine_count;
    if (all[rank].machine == mine.machine) machine_ranks[comm->machine_count++] = rank;
    comm->local_count += all[rank].node == mine.node;
  }
  comm->topology = number_nodes(all, comm->rank_count);
  share_cores(comm, &(tess_tree){comm, machine_ranks, comm->machine_count, comm->machine_rank});
  return TESS_OK;
}
