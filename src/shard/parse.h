/* Shardings from text. Each function gives the caller one reference, or NULL with a message that
 * quotes the text. */
#ifndef TESS_SHARD_PARSE_H
#define TESS_SHARD_PARSE_H

#include "shard/scanner.h"
#include "shard/sharding.h"

/* A named sharding, from a spec such as "data,_ partial(model)". */
tess_sharding *tess_spec_parse(const tess_mesh *mesh, const char *spec);

/* A sharding of any kind, from what tess_sharding_describe writes. */
tess_sharding *tess_text_parse(const char *text, int rank_count);

/* The parts that the text form is built from. They do not quote the text. A spec is read up to and
 * including `closer`, which may be '\0'. */
tess_status tess_scan_mesh_axes(tess_scanner *scanner, tess_mesh_axes *axes);
tess_sharding *tess_scan_spec(tess_scanner *scanner, const tess_mesh *mesh, char closer);

#endif
