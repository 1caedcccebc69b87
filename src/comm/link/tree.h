/* A broadcast and a reduction made of messages, along a binomial tree. Each takes log2(size) steps,
 * and no rank sends or receives the data more than that many times. */
#ifndef TESS_COMM_LINK_TREE_H
#define TESS_COMM_LINK_TREE_H

#include "comm/comm.h"

/* The ranks that take part. `ranks` may be NULL for 0 to size - 1, and `own` is this one's index.
 */
typedef struct tess_tree {
  tess_comm *comm;
  const int *ranks;
  int size, own;
} tess_tree;

/* `root` is an index among them. */
void tess_tree_broadcast(const tess_tree *tree, void *data, int64_t bytes, int root);
/* In place. Sums wrap around. */
void tess_tree_all_reduce(const tess_tree *tree, int64_t *values, int64_t count,
                          tess_reduction reduction);

/* One step of such a reduction: each of `values` takes in its term. */
void tess_reduce_integers(int64_t *values, const int64_t *terms, int64_t count,
                          tess_reduction reduction);

#endif
