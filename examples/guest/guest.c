/* Conway's Life in plain MPI, with Tessera only to checkpoint it: mpirun -n 3 guest life.h5
 *
 * The program has its own communicator, its own way to split rows, and its own buffer with ghost
 * cells. Each run carries on from the file, on any number of ranks, for 50 more generations. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/mpi.h>
#include <tessera/tessera.h>

enum { ROWS = 50, COLUMNS = 64, PITCH = COLUMNS + 2, GENERATIONS = 50 };

/* This rank's rows of a cylinder, within a border of ghost cells. */
typedef struct board {
  MPI_Comm ring;
  int rank, ranks;
  int rows;
  uint8_t (*cells)[PITCH];
  int64_t generation;
} board;

static int first_row(const board *b, int rank) { return ROWS * rank / b->ranks; }

/* The R-pentomino. */
static void sow(board *b) {
  static const int live[][2] = {{24, 32}, {24, 33}, {25, 31}, {25, 32}, {26, 32}};
  for (int i = 0; i < 5; i++) {
    const int row = live[i][0] - first_row(b, b->rank);
    if (row >= 0 && row < b->rows) b->cells[row + 1][live[i][1] + 1] = 1;
  }
}

static void advance(board *b) {
  int up, down;
  MPI_Cart_shift(b->ring, 0, 1, &up, &down);
  MPI_Sendrecv(b->cells[1], PITCH, MPI_BYTE, up, 0, b->cells[b->rows + 1], PITCH, MPI_BYTE, down, 0,
               b->ring, MPI_STATUS_IGNORE);
  MPI_Sendrecv(b->cells[b->rows], PITCH, MPI_BYTE, down, 0, b->cells[0], PITCH, MPI_BYTE, up, 0,
               b->ring, MPI_STATUS_IGNORE);
  uint8_t old[ROWS + 2][PITCH];
  memcpy(old, b->cells, (size_t)(b->rows + 2) * PITCH);
  for (int i = 1; i <= b->rows; i++) {
    for (int j = 1; j <= COLUMNS; j++) {
      int around = -old[i][j];
      for (int k = 0; k < 9; k++) around += old[i + k / 3 - 1][j + k % 3 - 1];
      b->cells[i][j] = around == 3 || (around == 2 && old[i][j]);
    }
  }
  b->generation++;
}

/* All that Tessera is told: who holds which rows, and where they lie. Nothing is copied.
 * Stating the tile's shape and origin has them checked against the sharding. */
static tess_state *describe(tess_context *ctx, board *b) {
  const tess_shape shape = TESS_SHAPE(ROWS, COLUMNS);
  tess_shape shards[ROWS];
  for (int r = 0; r < b->ranks; r++) {
    shards[r] = TESS_SHAPE(first_row(b, r + 1) - first_row(b, r), COLUMNS);
  }
  const tess_shape mine = TESS_SHAPE(b->rows, COLUMNS);
  const int64_t origin[] = {first_row(b, b->rank), 0};
  const int64_t strides[] = {PITCH, 1};
  tess_array *cells = tess_from_tile(ctx, TESS_U8, shape, &b->cells[1][1],
                                     tess_sharding_concrete(ctx, shape, shards, b->ranks, NULL),
                                     TESS_OPTIONS(tess_tile_options, .shape = &mine,
                                                  .origin = origin, .strides = strides, .wrap = 1));
  tess_state *state = tess_state_create(ctx);
  const bool added = tess_state_add(state, "cells", cells) == TESS_OK &&
                     tess_state_add_integer(state, "generation", &b->generation) == TESS_OK;
  return added ? state : NULL;
}

static tess_status play(tess_context *ctx, board *b, const char *path) {
  tess_state *state = describe(ctx, b);
  const tess_status found = tess_restore(state, path, NULL);
  if (found == TESS_ERROR_NOT_FOUND) {
    sow(b);
  } else if (found != TESS_OK) {
    return found;
  }
  for (int i = 0; i < GENERATIONS; i++) advance(b);
  return tess_save(state, path, TESS_OPTIONS(tess_save_options, .step = b->generation));
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  board b = {0};
  MPI_Comm_size(MPI_COMM_WORLD, &b.ranks);
  MPI_Cart_create(MPI_COMM_WORLD, 1, &b.ranks, (int[]){1}, 1, &b.ring);
  MPI_Comm_rank(b.ring, &b.rank);
  if (argc != 2 || b.ranks > ROWS) {
    if (b.rank == 0) fprintf(stderr, "usage: guest FILE.h5, on at most %d ranks\n", ROWS);
    MPI_Finalize();
    return 64;
  }
  b.rows = first_row(&b, b.rank + 1) - first_row(&b, b.rank);
  b.cells = calloc((size_t)b.rows + 2, PITCH);
  if (!b.cells) abort();

  tess_context *ctx = tess_init_mpi(b.ring, NULL);
  const bool failed = play(ctx, &b, argv[1]) != TESS_OK;
  if (b.rank == 0 && failed) fprintf(stderr, "guest: %s\n", tess_last_error());
  if (b.rank == 0 && !failed) printf("saved generation %" PRId64 "\n", b.generation);
  tess_finalize(ctx);

  free(b.cells);
  MPI_Comm_free(&b.ring);
  MPI_Finalize();
  return failed;
}
