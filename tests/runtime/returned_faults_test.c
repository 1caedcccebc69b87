/* Faults as statuses, over MPI. Each test stops a context of its own, and the suite's context,
 * which is over the same ranks, must then still work. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "harness/test_folder.h"

/* What a fault abandons is leaked by design. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void);
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __lsan_is_turned_off(void) { return 1; }

static int polls_left;

static tess_status interrupt(void *unused) {
  (void)unused;
  return polls_left > 0 && --polls_left == 0 ? tess_fail(TESS_ERROR_IO, "Ctrl-C") : TESS_OK;
}

static tess_context *open_guest(double timeout) {
  polls_left = 0;
  tess_context *guest = tess_init(NULL, NULL,
                                  TESS_OPTIONS(tess_init_options, .return_faults = 1,
                                               .interrupt = interrupt, .timeout = timeout));
  assert_made(guest);
  return guest;
}

static tess_array *rows_of(tess_context *guest) {
  return tess_iota(guest, TESS_F64, TESS_SHAPE(100), tess_sharding_split(guest, 0));
}

static void assert_goes_on(tess_context *guest) {
  assert_ok(tess_context_status(guest));
  assert_close(item_of(tess_sum(rows_of(guest), TESS_ALL_AXES)), 4950, 0);
}

static void assert_stopped(tess_context *guest, tess_status status, const char *cause) {
  assert_refused(tess_context_status(guest) == status, cause);
  assert_refused(tess_barrier(guest) == status, "can only be finalised");
  assert_refused(!tess_sharding_split(guest, 0), cause);
  assert_ok(tess_finalize(guest));
}

TEST(no_memory_for_an_array_on_one_rank_is_an_error_on_all_and_the_context_goes_on) {
  tess_context *guest = open_guest(0);
  const int64_t huge = INT64_C(1) << 22;
  const tess_sharding *on_last = tess_sharding_single(guest, ranks - 1);
  tess_array *column = tess_zeros(guest, TESS_F32, TESS_SHAPE(huge, 1), on_last);
  tess_array *row = tess_reshape(column, TESS_SHAPE(1, huge));
  tess_array *square = tess_broadcast_to(column, TESS_SHAPE(huge, huge));
  assert_made(square);
  assert_refused(!tess_zeros(guest, TESS_F32, TESS_SHAPE(huge, huge), on_last),
                 "out of host memory");
  assert_int_equal(tess_last_status(), TESS_ERROR_MEMORY);
  assert_refused(!tess_add(column, row), "out of host memory");
  assert_refused(!tess_matmul(column, row), "tess_matmul");
  assert_refused(!tess_cast(square, TESS_F64), "out of host memory");
  if (ranks > 1)
    assert_refused(!tess_reshard(square, tess_sharding_single(guest, 0)), "rank 0: out");
  assert_goes_on(guest);
  assert_ok(tess_finalize(guest));
}

static tess_array *loss_of_too_much(tess_batch batch, void *went_on) {
  tess_context *guest = tess_array_context(batch.inputs);
  tess_array *huge =
      tess_zeros(guest, TESS_U8, TESS_SHAPE(INT64_C(1) << 44), tess_sharding_single(guest, 0));
  *(bool *)went_on = true;
  return huge;
}

TEST(a_function_of_the_users_is_never_unwound) {
  tess_context *guest = open_guest(0);
  tess_array *rows = rows_of(guest);
  bool went_on = false;
  assert_refused(!tess_evaluate(loss_of_too_much, (tess_batch){rows, rows}, 0, &went_on), "memory");
  assert_true(went_on);
  assert_goes_on(guest);
  assert_ok(tess_finalize(guest));
}

/* The last rank stays away until the first has been interrupted and has finalised. */
TEST(an_interrupted_wait_stops_the_context_and_fails_its_peers) {
  if (ranks == 1) skip();
  tess_context *guest = open_guest(0);
  tess_array *rows = rows_of(guest);
  double values[100] = {0};
  assert_ok(tess_barrier(ctx));
  if (rank == 0) {
    polls_left = 3;
    assert_refused(tess_to_host(rows, values, sizeof values) == TESS_ERROR_IO,
                   "interrupted: Ctrl-C");
    assert_stopped(guest, TESS_ERROR_IO, "rank 0, in tess_to_host: a wait was interrupted: Ctrl-C");
    memset(values, 0, sizeof values);
  }
  assert_ok(tess_barrier(ctx));
  if (rank > 0) {
    tess_status status = tess_to_host(rows, values, sizeof values);
    if (status == TESS_OK) status = tess_barrier(guest);
    assert_refused(status == TESS_ERROR_COMMUNICATION, "Ctrl-C");
    assert_stopped(guest, TESS_ERROR_COMMUNICATION, "rank 0, in tess_to_host");
  }
  for (int i = 0; i < 100; i++) assert_ok(tess_barrier(ctx));
  for (int i = 0; rank == 0 && i < COUNT(values); i++) assert_close(values[i], 0, 0);
}

TEST(a_timeout_is_a_status_and_a_finalize_that_meets_it_still_closes) {
  if (ranks == 1) skip();
  tess_context *guest = open_guest(rank == 0 ? 2 : 0);
  assert_ok(tess_barrier(ctx));
  if (rank == 0) {
    assert_refused(tess_agree(guest, TESS_OK) == TESS_ERROR_TIMEOUT, "TESSERA_TIMEOUT");
    assert_stopped(guest, TESS_ERROR_TIMEOUT, "TESSERA_TIMEOUT");
  }
  assert_ok(tess_barrier(ctx));
  if (rank > 0) assert_refused(tess_finalize(guest) == TESS_ERROR_COMMUNICATION, "TESSERA_TIMEOUT");
}

TEST(a_fault_during_a_background_save_leaves_no_file) {
  if (ranks == 1) skip();
  tess_context *guest = open_guest(0);
  tess_state *state = tess_state_create(guest);
  assert_ok(tess_state_add(state, "rows", rows_of(guest)));
  new_folder();
  assert_ok(tess_save_begin(state, in_folder("a.h5"), NULL));
  assert_ok(tess_barrier(ctx));
  if (rank == ranks - 1) {
    polls_left = 1;
    assert_refused(tess_barrier(guest) == TESS_ERROR_IO, "Ctrl-C");
  }
  assert_ok(tess_barrier(ctx));
  assert_refused(tess_save_wait(state) != TESS_OK, "Ctrl-C");
  assert_ok(tess_finalize(guest));
  assert_ok(tess_barrier(ctx));
  assert_string_equal(folder_listing(), "");
}

TEST(ranks_that_differ_on_the_option_are_refused) {
  if (ranks == 1) skip();
  assert_refused(
      !tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .return_faults = rank == 0)),
      "return_faults differs");
}

/* After a fault Tessera does not end MPI, so the program does. */
int main(int argc, char **argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  const int status = run_suite(argc, argv);
  MPI_Finalize();
  return status;
}
