/* Finds which of many boxes meet a given one, without trying them all. */
#ifndef TESS_SHARD_BOX_INDEX_H
#define TESS_SHARD_BOX_INDEX_H

#include "shard/box.h"

typedef struct tess_box_index tess_box_index;

/* It borrows the boxes, which are distinct and not empty. */
tess_box_index *tess_box_index_create(const tess_box *boxes, int64_t count);
void tess_box_index_free(tess_box_index *index);

/* A visitor returns false to end a search, which then returns false too. */
typedef bool tess_box_visitor(void *argument, int64_t number, const tess_box *box);
bool tess_box_index_search(const tess_box_index *index, const tess_box *query,
                           tess_box_visitor *visit, void *argument);

#endif
