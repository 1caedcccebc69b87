/* What a copy of a file would lack of it. */
#ifndef TESS_IO_LOSSES_H
#define TESS_IO_LOSSES_H

#include "io/manifest/error_list.h"
#include "io/save.h"

/* Local. For a save that has its source and its manifest: lists what it drops without being asked
 * to, and refuses it if it would put such a copy, or one of some entries, in its source's place. */
tess_status tess_losses_check(const tess_saving *saving, tess_error_list *losses);

#endif
