/* Which ranks share a node, and which share a machine.
 *
 * A machine is what the link finds: its ranks share cores, memory and GPUs. A node is the same,
 * unless TESSERA_NODE names another. Only a node's ranks read each other's tiles in place. */
#ifndef TESS_COMM_NODES_H
#define TESS_COMM_NODES_H

#include "comm/comm.h"

/* Collective. Fills the comm's topology, local ranks and cores. As the link's first use, it also
 * fails on every rank if they have not been numbered in the link's order. */
tess_status tess_comm_find_nodes(tess_comm *comm);

#endif
