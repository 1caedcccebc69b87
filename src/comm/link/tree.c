/* Members are numbered from the root. The parent of member 6, binary 110, is 100: its number
 * without the lowest bit. Its children are those that add one lower bit to it: here only 111. */
#include "comm/link/tree.h"

#include "core/integer.h"

enum { MOST_CHILDREN = 31, REDUCED_AT_ONCE = 1 << 17 /* values, which bounds the memory taken */ };

static int rank_of(const tess_tree *tree, int64_t number, int root) {
  const int index = (int)((number + root) % tree->size);
  return tree->ranks ? tree->ranks[index] : index;
}

static int64_t lowest_bit(int64_t number) {
  return number > 0 ? number & -number : INT64_C(1) << MOST_CHILDREN;
}

void tess_tree_broadcast(const tess_tree *tree, void *data, int64_t bytes, int root) {
  static const char WAITING_FOR[] = "a broadcast";
  if (bytes == 0) return;
  const int64_t own = ((int64_t)tree->own - root + tree->size) % tree->size, bit = lowest_bit(own);
  if (own > 0) {
    tess_comm_receive(tree->comm, rank_of(tree, own - bit, root), data, bytes, WAITING_FOR);
  }
  tess_message sends[MOST_CHILDREN];
  int count = 0;
  for (int64_t step = bit / 2; step > 0; step /= 2) {
    if (own + step >= tree->size) continue;
    sends[count++] = (tess_message){rank_of(tree, own + step, root), data, bytes};
  }
  tess_comm_exchange(tree->comm, &(tess_exchange){.sends = sends, .send_count = count},
                     WAITING_FOR);
}

void tess_reduce_integers(int64_t *values, const int64_t *terms, int64_t count,
                          tess_reduction reduction) {
  for (int64_t i = 0; i < count; i++) {
    if (reduction == TESS_SUM) {
      values[i] = (int64_t)((uint64_t)values[i] + (uint64_t)terms[i]);
    } else {
      values[i] = (reduction == TESS_MAX ? tess_most : tess_least)(values[i], terms[i]);
    }
  }
}

void tess_tree_all_reduce(const tess_tree *tree, int64_t *values, int64_t count,
                          tess_reduction reduction) {
  static const char WAITING_FOR[] = "the other ranks";
  const int64_t own = tree->own, bit = lowest_bit(own);
  TESS_AUTO_FREE int64_t *terms = TESS_NEW(int64_t, tess_least(count, REDUCED_AT_ONCE));
  for (int64_t at = 0; at < count; at += REDUCED_AT_ONCE) {
    const int64_t part = tess_least(count - at, REDUCED_AT_ONCE);
    const int64_t bytes = part * (int64_t)sizeof *values;
    for (int64_t step = 1; step < bit && own + step < tree->size; step *= 2) {
      tess_comm_receive(tree->comm, rank_of(tree, own + step, 0), terms, bytes, WAITING_FOR);
      tess_reduce_integers(values + at, terms, part, reduction);
    }
    if (own > 0) {
      tess_comm_send(tree->comm, rank_of(tree, own - bit, 0), values + at, bytes, WAITING_FOR);
    }
  }
  tess_tree_broadcast(tree, values, count * (int64_t)sizeof *values, 0);
}
