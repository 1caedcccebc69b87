/* `tessera info --self-test`: the kernels that a job would use, against the CPU's plainest. */
#ifndef TESS_CLI_SELF_TEST_SELF_TEST_H
#define TESS_CLI_SELF_TEST_SELF_TEST_H

#include <jansson.h>
#include <tessera/tessera.h>

/* Collective. Each rank tests its own device. Gives an array with an object for each family of
 * kernels: its "family", whether it "passed" on all ranks, and if not the first "error". */
json_t *cli_self_test(tess_context *job, const tess_setup *setup);

#endif
