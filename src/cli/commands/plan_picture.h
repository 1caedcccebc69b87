/* Draws the tile maps of `tessera plan`. */
#ifndef TESS_CLI_PLAN_PICTURE_H
#define TESS_CLI_PLAN_PICTURE_H

#include <tessera/tessera.h>

/* Prints the two maps of a query that has been priced, side by side if they fit. A terminal gets
 * lines and colours, and anything else plain ASCII. It prints nothing unless the shape has 1 or 2
 * axes and some elements. */
void plan_draw_maps(const tess_price_query *query);

#endif
