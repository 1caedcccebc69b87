/* An embedding picks rows of a table. */
#include <tessera/nn.h>

#include "ops/take.h"

tess_array *tess_embedding(tess_array *ids, tess_array *table) {
  TESS_OPERATION(ids, table);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, &table, 1));
  if (table->shape.ndim != 2) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_embedding takes a table of [vocabulary, width], "
                       "not %s",
                       tess_shape_text(table->shape).text);
  }
  return TESS_YIELD(tess_pick(__func__, operands, (tess_picking){.table = 1}));
}
