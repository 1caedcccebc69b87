/* Between config.json and the model's flags. */
#include "config.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CONFIG_BYTES = 1 << 20 };

static const struct {
  const char *key, *flag;
} SIZES[] = {{"n_layer", "layers"},        {"n_embd", "width"},
             {"n_head", "heads"},          {"n_positions", "positions"},
             {"vocab_size", "vocabulary"}, {"layer_norm_epsilon", "norm-epsilon"}};
enum { SIZE_COUNT = sizeof SIZES / sizeof *SIZES };

/* The values that the model computes, for each key that changes the maths. Leaving a key out means
 * the first. The activations are one formula. */
static json_t *supported_values(const gpt_flags *flags) {
  return json_pack("{s[sss] s[nI] s[b] s[b] s[b] s[b]}", "activation_function", "gelu_new",
                   "gelu_pytorch_tanh", "gelu_fast", "n_inner", 4 * (json_int_t)flags->width,
                   "scale_attn_weights", true, "scale_attn_by_inverse_layer_idx", false,
                   "add_cross_attention", false, "tie_word_embeddings", true);
}

typedef struct json_text {
  char text[128];
} json_text;

static json_text text_of(const json_t *value) {
  json_text shown = {"missing"};
  char *text = json_dumps(value, JSON_ENCODE_ANY);
  if (text) snprintf(shown.text, sizeof shown.text, "%s", text);
  free(text);
  return shown;
}

static tess_status check_variant(const gpt_flags *flags, const json_t *config) {
  json_t *supported = supported_values(flags), *values;
  tess_status status = TESS_OK;
  const char *key;
  json_object_foreach(supported, key, values) {
    const json_t *value = json_object_get(config, key);
    bool fits = !value;
    for (size_t i = 0; i < json_array_size(values); i++) {
      fits = fits || json_equal(value, json_array_get(values, i));
    }
    if (fits) continue;
    status = tess_fail(TESS_ERROR_UNSUPPORTED, "%s is %s, and this GPT-2 has %s", key,
                       text_of(value).text, text_of(json_array_get(values, 0)).text);
  }
  json_decref(supported);
  return status;
}

static tess_status take_size(gpt_flags *flags, const json_t *config, const char *key,
                             const gpt_flag *flag) {
  const json_t *value = json_object_get(config, key);
  const double number = json_number_value(value);
  if (!value && flag->type == GPT_REAL) return TESS_OK; /* the defaults are the same */
  if (value && gpt_flag_given(flags, flag) && number != gpt_flag_number(flags, flag)) {
    return tess_fail(TESS_ERROR_MISMATCH, "%s is %s, which contradicts --%s %s", key,
                     text_of(value).text, flag->name, gpt_flag_word(flags, flag).text);
  }
  if (gpt_flag_set_number(flags, flag, number)) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED, "%s is %s, not a %snumber from %.15g to %.15g", key,
                   text_of(value).text, flag->type == GPT_REAL ? "" : "whole ", flag->least,
                   flag->most);
}

static tess_status take_model(gpt_flags *flags, const json_t *config) {
  const json_t *type = json_object_get(config, "model_type");
  if (!json_is_string(type) || strcmp(json_string_value(type), "gpt2") != 0) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "model_type is %s, and only \"gpt2\" can be trained",
                     text_of(type).text);
  }
  for (int i = 0; i < SIZE_COUNT; i++) {
    TESS_TRY(take_size(flags, config, SIZES[i].key, gpt_flag_named(SIZES[i].flag)));
  }
  if (flags->width % flags->heads != 0) {
    return tess_fail(TESS_ERROR_MISMATCH, "n_head %d does not divide n_embd %d", (int)flags->heads,
                     (int)flags->width);
  }
  return check_variant(flags, config);
}

static tess_status parse(const char *path, json_t **config) {
  static char text[MAX_CONFIG_BYTES + 1];
  FILE *file = fopen(path, "re");
  const size_t length = file ? fread(text, 1, sizeof text, file) : 0;
  const int cause = !file || ferror(file) ? errno : 0;
  if (file) fclose(file);
  if (cause) return tess_fail(TESS_ERROR_IO, "%s", strerror(cause));
  if (length > MAX_CONFIG_BYTES) return tess_fail(TESS_ERROR_UNSUPPORTED, "it is over 1 MiB");
  json_error_t error;
  *config = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
  if (*config) return TESS_OK;
  return tess_fail(TESS_ERROR_DAMAGED, "it is not JSON in UTF-8 without a BOM: line %d: %s",
                   error.line, error.text);
}

tess_status gpt_read_config(gpt_flags *flags, json_t **config) {
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/config.json", flags->init);
  if (parse(path, config) == TESS_OK && take_model(flags, *config) == TESS_OK) return TESS_OK;
  return tess_fail(tess_last_status(), "cannot use \"%s\": %s", path, tess_last_error());
}

static json_t *describe(const gpt_flags *flags, json_t *config) {
  /* A new model has had no dropout, and its tokens are not known to hold an end of text. */
  config = config
               ? json_deep_copy(config)
               : json_pack("{ss sf sf sf sn sn}", "model_type", "gpt2", "attn_pdrop", 0.0,
                           "embd_pdrop", 0.0, "resid_pdrop", 0.0, "bos_token_id", "eos_token_id");
  json_object_update_new(config, json_pack("{s[s] ss ss}", "architectures", "GPT2LMHeadModel",
                                           "dtype", "float32", "torch_dtype", "float32"));
  for (int i = 0; i < SIZE_COUNT; i++) {
    const gpt_flag *flag = gpt_flag_named(SIZES[i].flag);
    const double number = gpt_flag_number(flags, flag);
    json_object_set_new(
        config, SIZES[i].key,
        flag->type == GPT_REAL ? json_real(number) : json_integer((json_int_t)number));
  }
  return config;
}

/* By a rename, since in a model cache the old file is a link to one that others share. */
tess_status gpt_write_config(const gpt_flags *flags, json_t *config) {
  char path[PATH_MAX + 32], draft[sizeof path + 8];
  snprintf(path, sizeof path, "%s/config.json", flags->export_dir);
  snprintf(draft, sizeof draft, "%s.partial", path);
  config = describe(flags, config);
  const size_t style = JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15);
  FILE *file = fopen(draft, "we");
  const bool written = file && json_dumpf(config, file, style) == 0 && fflush(file) == 0 &&
                       fsync(fileno(file)) == 0 && rename(draft, path) == 0;
  const int cause = errno;
  if (file) fclose(file);
  json_decref(config);
  if (written) return TESS_OK;
  remove(draft);
  return tess_fail(TESS_ERROR_IO, "cannot write \"%s\": %s", path, strerror(cause));
}
