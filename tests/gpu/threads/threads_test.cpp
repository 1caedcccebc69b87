/* The emulated threads have teeth: races, divergence and launches past a GPU's limits all show. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <initializer_list>

#include <tessera/core.h>

extern "C" {
#include "harness/check.h"
}

extern __shared__ unsigned char tess_shared_bytes[];

namespace {

constexpr unsigned THREADS = 64;

struct Handing {
  unsigned *result;
  unsigned from, to;
  bool waits;
};

void hand_over(Handing job) {
  if (threadIdx.x == job.from) tess_shared_bytes[0] = 42;
  if (job.waits) __syncthreads();
  if (threadIdx.x == job.to) *job.result = tess_shared_bytes[0];
}

template <typename Parameter>
cudaError_t run(void (*kernel)(Parameter), Parameter parameter, dim3 grid = 1, dim3 block = THREADS,
                size_t shared_bytes = 16) {
  const cudaLaunchConfig_t config = {grid, block, shared_bytes};
  const cudaError_t error = cudaLaunchKernelEx(&config, kernel, parameter);
  return error == cudaSuccess ? cudaDeviceSynchronize() : error;
}

bool arrives(const char *order, Handing job) {
  unsigned result = 0;
  job.result = &result;
  setenv("TESSERA_EMULATED_THREADS", order, 1);
  assert_int_equal(run(hand_over, job), cudaSuccess);
  return result == 42;
}

void assert_stopped(void (*kernel)(int), const char *words) {
  int ends[2];
  assert_int_equal(pipe(ends), 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    run(kernel, 0);
    _exit(0);
  }
  close(ends[1]);
  int status = 0;
  waitpid(child, &status, 0);
  char said[1024] = "";
  assert_true(read(ends[0], said, sizeof said - 1) >= 0);
  close(ends[0]);
  CHECK(WIFSIGNALED(status) && strstr(said, words), "expected '%s', but got '%s'", words, said);
}

}  // namespace

TEST(a_barrier_hands_a_value_over_in_both_orders) {
  for (const char *order : {"forwards", "backwards"}) {
    assert_true(arrives(order, {nullptr, 0, THREADS - 1, true}));
    assert_true(arrives(order, {nullptr, THREADS - 1, 0, true}));
  }
}

TEST(a_dropped_barrier_is_caught_by_one_order_or_the_other) {
  for (const unsigned other : {1U, THREADS - 1}) {
    assert_false(arrives("backwards", {nullptr, 0, other, false}));
    assert_false(arrives("forwards", {nullptr, other, 0, false}));
  }
}

TEST(a_barrier_or_shuffle_that_some_threads_miss_is_refused) {
  assert_stopped([](int) { threadIdx.x < 32 ? __syncthreads() : (void)0; }, "threads diverge");
  assert_stopped([](int) { threadIdx.x > 0 && __shfl_xor_sync(~0U, 1, 1); }, "threads diverge");
}

TEST(a_write_past_shared_memory_is_refused) {
  assert_stopped([](int) { tess_shared_bytes[16] = 0; }, "past its 16 bytes of shared memory");
}

TEST(launches_past_a_gpus_limits_fail) {
  void (*const idle)(int) = [](int) {};
  assert_int_equal(run(idle, 0, 1, 1024, 48 << 10), cudaSuccess);
  assert_int_equal(run(idle, 0, 1, 1025), cudaErrorInvalidConfiguration);
  assert_int_equal(run(idle, 0, 1, dim3(64, 32)), cudaErrorInvalidConfiguration);
  assert_int_equal(run(idle, 0, 0), cudaErrorInvalidConfiguration);
  assert_int_equal(run(idle, 0, dim3(1, 65536)), cudaErrorInvalidConfiguration);
  assert_int_equal(run(idle, 0, 1, 1, (48 << 10) + 1), cudaErrorInvalidValue);
}

UNIT_MAIN
