/* Batches, and a loader that draws them from a file of tokens. Steps count from 1. A new handle
 * belongs to the innermost scope. */
#ifndef TESSERA_LOADER_H
#define TESSERA_LOADER_H

#include <tessera/core.h>

/* Batches of a file of tokens: llm.c's .bin, a .npy of integers with one axis, or text, whose bytes
 * are the tokens. Sample i is the sequence + 1 tokens from i * sequence on. Each epoch takes every
 * sample once, in an order that follows from the seed, and a batch runs on into the next epoch. A
 * loader has no position, so there is nothing of it to checkpoint. */
typedef struct tess_loader tess_loader;

typedef struct tess_loader_options {
  size_t size;
  uint64_t seed;
  /* Tokens lie below this; by default, below 2^31. Opening checks the first 2^24 tokens for each
   * rank, and each batch is checked as it is read. */
  int64_t vocabulary;
} tess_loader_options;

/* A row is a sample. A loader's are i32 [batch, sequence], with the targets one token later, or
 * NULL after a failure. */
typedef struct tess_batch {
  tess_array *inputs, *targets;
  /* Any other arrays that have a row for each sample, such as masks. A loader gives none. The
   * list that a loss function gets lasts for that call. No gradient reaches a batch. */
  tess_array *const *extras;
  int64_t extra_count;
} tess_batch;

/* Collective. Maps the file, which must not change while the loader lasts. `batch` is global. */
TESS_API tess_loader *tess_loader_open(tess_context *ctx, const char *path, int64_t batch,
                                       int64_t sequence, const tess_loader_options *options);

typedef struct tess_loader_report {
  size_t size;
  const char *format; /* "text", "llm.c" or "npy" */
  int64_t tokens;
  int64_t samples; /* in an epoch */
} tess_loader_report;

/* Local. Fills a struct whose `size` the caller has set. */
TESS_API tess_status tess_loader_read_report(const tess_loader *loader, tess_loader_report *report);

/* Collective. The values depend on the seed and the step alone. Each rank reads only its tile. */
TESS_API tess_batch tess_loader_batch(const tess_loader *loader, int64_t step,
                                      const tess_sharding *sharding);

#endif
