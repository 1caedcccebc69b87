/* Which ranks share a node. */
#include "shard/plan.h"

tess_topology *tess_topology_create(const int *nodes, int rank_count) {
  tess_topology *topology = TESS_NEW(tess_topology, 1);
  topology->rank_count = rank_count;
  topology->nodes = tess_duplicate(nodes, rank_count, sizeof *nodes);
  for (int rank = 0; rank < rank_count; rank++) {
    if (nodes[rank] >= topology->node_count) topology->node_count = nodes[rank] + 1;
  }
  int *starts = topology->node_starts = TESS_NEW(int, (int64_t)topology->node_count + 1);
  for (int rank = 0; rank < rank_count; rank++) starts[nodes[rank]]++;
  for (int node = 0; node < topology->node_count; node++) starts[node + 1] += starts[node];
  topology->members = TESS_NEW(int, rank_count);
  for (int rank = rank_count - 1; rank >= 0; rank--) {
    topology->members[--starts[nodes[rank]]] = rank;
  }
  return topology;
}

void tess_topology_free(tess_topology *topology) {
  if (!topology) return;
  free(topology->nodes);
  free(topology->members);
  free(topology->node_starts);
  free(topology);
}
