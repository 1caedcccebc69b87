/* Runs the kernel tests on the back end that the program was linked with. */
#include "kernels/buffers.h"

const kernel_fixture *backend;

/* A test draws the same numbers whichever others run. */
static int start_test(void **state) {
  (void)state;
  seed = 1;
  return 0;
}

static int end_test(void **state) {
  (void)state;
  release_buffers();
  return 0;
}

int main(int argc, char **argv) {
  backend = fixture_open();
  if (!backend) return 77;
  const int status = run_tests_between(argc, argv, start_test, end_test);
  fixture_close();
  return status;
}
