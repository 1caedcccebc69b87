/* Fuzzes the lists that tessera-gpt reads. An input is tried as --prompt-tokens, which is also the
 * form of the tokeniser's output, as --stage-layers, and as --mesh with and without --fit. */
#include "core/memory.h"
#include "fuzz/one_rank.h"
#include "trainer/dry_run_meshes.h"
#include "trainer/mesh.h"
#include "trainer/stages.h"
#include "trainer/tokenizer.h"

enum { RANKS = 12 };

static void try_tokens(const char *text) {
  gpt_tokens tokens = {0};
  if (gpt_parse_tokens(&tokens, text) == TESS_OK) {
    int64_t numbers = 0;
    for (const char *at = text; *at; at++) {
      numbers += isdigit((unsigned char)at[0]) && !isdigit((unsigned char)at[1]);
    }
    FUZZ_REQUIRE(tokens.count == numbers);
    for (int64_t i = 0; i < tokens.count; i++) FUZZ_REQUIRE(tokens.ids[i] >= 0);
  } else {
    require_plain_refusal("");
  }
  free(tokens.ids);
}

static void try_stages(gpt_flags flags, const char *text) {
  flags.stage_layers = text;
  const int64_t parts = flags.model.layers + 2;
  TESS_AUTO_FREE int *stages = memset(TESS_NEW(int, parts), -1, parts * sizeof(int));
  if (gpt_place_parts(&flags, gpt_create_mesh(ctx, "stage=1"), stages) != TESS_OK) {
    require_plain_refusal("--stage-layers");
    return;
  }
  for (int64_t i = 0; i < parts; i++) FUZZ_REQUIRE(stages[i] == 0);
}

static tess_status require_all_ranks(const gpt_flags *flags, void *argument) {
  (void)argument;
  long ranks = 1;
  for (const char *at = flags->mesh; (at = strchr(at, '='));) ranks *= strtol(++at, NULL, 10);
  FUZZ_REQUIRE(ranks == RANKS);
  return TESS_OK;
}

static void try_mesh(gpt_flags flags, const char *text) {
  flags.mesh = text;
  flags.ranks = RANKS;
  if (gpt_visit_meshes(&flags, require_all_ranks, NULL) != TESS_OK) require_plain_refusal("--mesh");
  const tess_mesh *mesh = gpt_create_mesh(ctx, text);
  if (!mesh) require_plain_refusal("");
  FUZZ_REQUIRE(!mesh || strcmp(gpt_describe_mesh(mesh).text, "data=1,model=1") == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *text = strndup((const char *)data, size);
  const gpt_flags flags = gpt_default_flags();
  const tess_scope scope = open_scope();
  try_tokens(text);
  try_stages(flags, text);
  try_mesh(flags, text);
  tess_scope_close(scope);
  return 0;
}
