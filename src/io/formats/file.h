/* Opening bytes in memory as a file. */
#ifndef TESS_IO_FORMATS_FILE_H
#define TESS_IO_FORMATS_FILE_H

#include "io/formats/format.h"

/* Collective. As tess_file_open, for bytes that every rank has and that outlive the file. */
tess_file *tess_file_open_memory(tess_context *ctx, const void *bytes, size_t size,
                                 const tess_file_options *options);

#endif
