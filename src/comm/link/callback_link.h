/* The link over a caller's two callbacks. */
#ifndef TESS_COMM_LINK_CALLBACK_LINK_H
#define TESS_COMM_LINK_CALLBACK_LINK_H

#include <tessera/link.h>

#include "comm/link/link.h"

/* Both are local. The first checks a caller's struct, of any release, and copies it. */
tess_status tess_callbacks_read(tess_link *callbacks, const tess_link *given);
tess_comm_link *tess_callback_link_open(const tess_link *callbacks);

#endif
