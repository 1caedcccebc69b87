/* `save PATH` writes a checkpoint with an entry of every kind, and `check PATH` restores it on two
 * ranks and compares its values. `save-wide PATH` adds an array of several chunks to it, and
 * `save-bytes PATH [BYTES]` adds entries of bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>

typedef struct sample {
  tess_state *state;
  tess_array *arrays[20];
  int count;
  int64_t integer;
  double real;
  char text[32];
} sample;

static void require(bool holds, const char *words) {
  if (holds) return;
  fprintf(stderr, "%s: %s\n", words, tess_last_error());
  exit(1);
}

static void add(sample *made, const char *name, tess_array *array) {
  require(tess_state_add(made->state, name, array) == TESS_OK, name);
  made->arrays[made->count++] = array;
}

static void make_sample(tess_context *ctx, sample *made) {
  *made = (sample){tess_state_create(ctx), .integer = -5, .real = 0.1, .text = "naïve"};
  const tess_sharding *rows = tess_sharding_split(ctx, 0);
  int64_t own[2] = {2 * tess_rank(ctx), 2 * tess_rank(ctx) + 1};
  add(made, "own",
      tess_from_tile(ctx, TESS_I64, TESS_SHAPE(2), own, tess_sharding_opaque(ctx, NULL), NULL));
  for (tess_dtype dtype = TESS_BOOL; dtype <= TESS_F64; dtype++) {
    char name[32];
    snprintf(name, sizeof name, "iota/%s", tess_dtype_name(dtype));
    add(made, name, tess_iota(ctx, dtype, TESS_SHAPE(3, 5), rows));
  }
  add(made, "empty", tess_zeros(ctx, TESS_F32, TESS_SHAPE(0, 3), rows));
  add(made, "вес 1/重み",
      tess_full(ctx, TESS_F32, TESS_SCALAR, 2.5, tess_sharding_replicated(ctx)));
  require(tess_state_add_integer(made->state, "integer", &made->integer) == TESS_OK &&
              tess_state_add_real(made->state, "real", &made->real) == TESS_OK &&
              tess_state_add_string(made->state, "text", made->text, sizeof made->text) == TESS_OK,
          "values");
}

static void *tile_of(tess_array *array, bool writes, size_t *bytes) {
  tess_tile tile;
  require((writes ? tess_array_tile_mutable : tess_array_tile)(array, &tile) == TESS_OK, "a tile");
  *bytes = tess_shape_count(tile.shape) * tess_dtype_size(tess_array_dtype(array));
  return *bytes ? tile.data : bytes;
}

static void check(tess_context *ctx, const sample *expected, const char *path) {
  sample read;
  make_sample(ctx, &read);
  size_t bytes;
  for (int i = 0; i < read.count; i++) {
    void *data = tile_of(read.arrays[i], true, &bytes);
    memset(data, 0x55, bytes);
  }
  read.integer = 0;
  read.real = 0;
  read.text[0] = '\0';
  int64_t step = 0;
  const tess_restore_options *options =
      TESS_OPTIONS(tess_restore_options, .step = &step, .exact = 1);
  require(tess_restore(read.state, path, options) == TESS_OK, "the restore failed");
  require(step == 100 && read.integer == -5 && read.real == 0.1 &&
              strcmp(read.text, expected->text) == 0,
          "a value differs");
  for (int i = 0; i < read.count; i++) {
    const void *actual = tile_of(read.arrays[i], false, &bytes);
    const void *right = tile_of(expected->arrays[i], false, &bytes);
    require(memcmp(actual, right, bytes) == 0, "an array differs");
  }
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  require(ctx && argc >= 3, "usage: save|save-wide|save-bytes|check PATH");
  sample made;
  make_sample(ctx, &made);
  tess_bytes pickled = {"\x80\0\"\033[2J.", 8};
  if (argc > 3) pickled = (tess_bytes){argv[3], (int64_t)strlen(argv[3])};
  tess_bytes none = {0};
  if (strcmp(argv[1], "save-wide") == 0) {
    add(&made, "wide",
        tess_iota(ctx, TESS_I32, TESS_SHAPE(601, 1001), tess_sharding_split(ctx, 1)));
  }
  if (strcmp(argv[1], "save-bytes") == 0 && tess_rank(ctx) == tess_rank_count(ctx) - 1) {
    require(tess_state_add_bytes(made.state, "bytes/some", &pickled) == TESS_OK &&
                tess_state_add_bytes(made.state, "bytes/none", &none) == TESS_OK,
            "bytes");
  }
  if (strcmp(argv[1], "check") == 0) {
    check(ctx, &made, argv[2]);
  } else {
    const tess_save_options *options = TESS_OPTIONS(tess_save_options, .step = 100);
    require(tess_save(made.state, argv[2], options) == TESS_OK, "the save failed");
  }
  return tess_finalize(ctx) != TESS_OK;
}
