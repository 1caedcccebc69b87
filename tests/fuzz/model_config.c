/* Fuzzes the reader of config.json: the config that is exported for a model gives that model. */
#include "core/memory.h"
#include "fuzz/scratch.h"
#include "trainer/config.h"

static tess_status read_config(const void *text, size_t size, gpt_flags *flags, json_t **config) {
  write_scratch("config.json", text, size);
  *flags = gpt_default_flags();
  const tess_status status = gpt_read_config_in(flags, scratch_folder(), config);
  if (status != TESS_OK) require_plain_refusal("config.json");
  return status;
}

static void require_same_export(const gpt_flags *flags, const json_t *config) {
  json_t *exported = gpt_describe(flags, config), *parsed = NULL;
  TESS_AUTO_FREE char *text = gpt_config_text(exported);
  gpt_flags again;
  FUZZ_REQUIRE(read_config(text, strlen(text), &again, &parsed) == TESS_OK);
  for (const gpt_flag *flag = GPT_FLAGS; flag->group == GPT_MODEL; flag++) {
    FUZZ_REQUIRE(gpt_flag_number(flags, flag) == gpt_flag_number(&again, flag));
  }
  json_decref(exported);
  json_decref(parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  gpt_flags flags;
  json_t *config = NULL;
  if (read_config(data, size, &flags, &config) == TESS_OK && gpt_check_model(&flags) == TESS_OK &&
      gpt_take_balancing_weight(&flags, config) == TESS_OK) {
    const gpt_padding padding = gpt_padding_of(&flags, config);
    FUZZ_REQUIRE(!padding.exists || (0 <= padding.token && padding.token < flags.model.vocabulary));
    require_same_export(&flags, config);
  }
  json_decref(config);
  return 0;
}
