/* Fuzzes the reader of a metrics file: the steps that it gives rise. */
#include "cli/metrics.h"

#include "fuzz/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  write_scratch("input", data, size);
  cli_metrics metrics = {0};
  if (cli_read_metrics(path_of("input").text, &metrics) == TESS_OK) {
    FUZZ_REQUIRE(metrics.count > 0 && metrics.steps[0].step >= 0);
    for (int64_t i = 1; i < metrics.count; i++) {
      FUZZ_REQUIRE(metrics.steps[i - 1].step < metrics.steps[i].step);
    }
  } else {
    require_plain_refusal(path_of("input").text);
  }
  free(metrics.steps);
  return 0;
}
