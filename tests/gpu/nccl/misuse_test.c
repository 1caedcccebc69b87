/* The stand-in for NCCL has teeth. Each case runs on two forked ranks, and requires the message. */
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gpu/runtime/emulator.h"
#include "harness/check.h"

enum { RANKS = 2, COUNT = 100000 /* more than a ring holds */ };

static int rank;
static ncclComm_t comm;
static cudaStream_t stream;
static int32_t *mine, *theirs; /* COUNT of rank + 1, and room for RANKS * COUNT */

static void settle(void) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) ncclCommGetAsyncError(comm, &state);
}

static void finish(void) {
  settle();
  cudaStreamSynchronize(stream);
}

static void run_rank(ncclUniqueId id, void (*body)(void)) {
  static int32_t values[COUNT];
  for (int i = 0; i < COUNT; i++) values[i] = rank + 1;
  cudaSetDevice(rank);
  cudaMalloc((void **)&mine, sizeof values);
  cudaMalloc((void **)&theirs, RANKS * sizeof values);
  cudaMemcpy(mine, values, sizeof values, cudaMemcpyHostToDevice);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclCommInitRankConfig(&comm, RANKS, id, rank, &config);
  settle();
  body();
  finish();
  ncclCommDestroy(comm);
}

/* What the ranks wrote to standard error, until both had ended or one had failed. */
static const char *outcome_of(void (*body)(void)) {
  static char words[4096];
  ncclUniqueId id;
  assert_int_equal(ncclGetUniqueId(&id), ncclSuccess);
  FILE *log = tmpfile();
  pid_t children[RANKS];
  for (rank = 0; rank < RANKS; rank++) {
    children[rank] = fork();
    if (children[rank] != 0) continue;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, SIG_DFL);
    dup2(fileno(log), STDERR_FILENO);
    run_rank(id, body);
    _exit(0);
  }
  int status = 0, last_status = 0;
  const pid_t other = wait(&status) == children[0] ? children[1] : children[0];
  if (status != 0) kill(other, SIGKILL);
  waitpid(other, &last_status, 0);
  rewind(log);
  words[fread(words, 1, sizeof words - 1, log)] = '\0';
  fclose(log);
  return *words || (status == 0 && last_status == 0) ? words : "a rank died without a word";
}

static void assert_caught(void (*body)(void), const char *expected) {
  const char *words = outcome_of(body);
  CHECK(strstr(words, expected), "expected '%s', but got '%s'", expected, words);
}

static void send_to_peer(size_t count) { ncclSend(mine, count, ncclInt32, 1 - rank, comm, stream); }

static void receive(size_t count) { ncclRecv(theirs, count, ncclInt32, 1 - rank, comm, stream); }

static void sum(size_t count) {
  ncclAllReduce(mine, theirs, count, ncclInt32, ncclSum, comm, stream);
}

static void require_last(int32_t expected) {
  int32_t last = 0;
  cudaMemcpyAsync(&last, theirs + COUNT - 1, sizeof last, cudaMemcpyDeviceToHost, stream);
  if (last != expected) fprintf(stderr, "a wrong value: %d for %d\n", last, expected);
}

static void swap_and_sum(void) {
  ncclGroupStart();
  send_to_peer(COUNT);
  receive(COUNT);
  ncclGroupEnd();
  settle();
  require_last(2 - rank);
  sum(COUNT);
  settle();
  require_last(3);
}

TEST(sound_calls_move_the_data) { assert_string_equal(outcome_of(swap_and_sum), ""); }

static void send_alone(void) {
  if (rank == 0) send_to_peer(1);
}

static void send_before_a_sum(void) {
  send_alone();
  settle();
  sum(1);
}

static void send_outside_a_group(void) {
  setenv("TESSERA_EMULATED_PATIENCE", "1", 1);
  send_to_peer(1);
  settle();
  receive(1);
}

TEST(an_unmatched_send_is_caught) {
  assert_caught(send_alone, "rank 0's ncclSend is unmatched by rank 1");
  assert_caught(send_before_a_sum, "NCCL calls do not match");
  assert_caught(send_outside_a_group, "NCCL would hang");
}

static void receive_less(void) { rank == 0 ? send_to_peer(9) : receive(8); }

static void sum_unequal_counts(void) { sum(8 + (size_t)rank); }

static void call_in_another_order(void) {
  for (int turn = 0; turn < 2; turn++, settle()) {
    if (turn == rank) sum(8);
    if (turn != rank) ncclAllGather(mine, theirs, 8, ncclInt32, comm, stream);
  }
}

TEST(unequal_counts_and_misordered_calls_are_caught) {
  assert_caught(receive_less, "rank 0 is in ncclSend of 9");
  assert_caught(sum_unequal_counts, "ncclAllReduce of 9");
  assert_caught(call_in_another_order, "NCCL calls do not match");
}

static void gather_from_the_wrong_place(void) {
  ncclAllGather(theirs, theirs, 8, ncclInt32, comm, stream);
}

static void sum_host_memory(void) {
  ncclAllReduce(&rank, theirs, 1, ncclInt32, ncclSum, comm, stream);
}

static void sum_an_unknown_type(void) {
  ncclAllReduce(mine, theirs, 1, ncclNumTypes, ncclSum, comm, stream);
}

TEST(bad_arguments_are_caught) {
  assert_caught(gather_from_the_wrong_place, "overlap, but not as in place");
  assert_caught(sum_host_memory, "not in device memory");
  assert_caught(sum_an_unknown_type, "unknown NCCL type");
}

static void call_without_settling(void) {
  sum(1);
  sum(1);
}

static void use_the_stream_without_settling(void) {
  sum(COUNT);
  require_last(3);
}

TEST(ignoring_in_progress_is_caught) {
  assert_caught(call_without_settling, "ncclInProgress");
  assert_caught(use_the_stream_without_settling, "a wrong value");
}

static void connect_again(void) {
  sum(1);
  finish();
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclComm_t alone = NULL;
  ncclCommInitRank(&alone, 1, id, 0);
}

static void connect_again_in_2_25(void) {
  setenv("TESSERA_EMULATED_NCCL_VERSION", "22501", 1);
  connect_again();
}

TEST(a_second_communicator_in_a_thread_is_caught_before_2_27) {
  assert_string_equal(outcome_of(connect_again), "");
  assert_caught(connect_again_in_2_25, "before 2.27 crashes or hangs");
}

UNIT_MAIN
