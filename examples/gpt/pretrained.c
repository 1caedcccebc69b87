/* Between the model's parameters and Hugging Face's tensors. */
#include "pretrained.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* save_pretrained writes it; the original checkpoint has none. */
#define PREFIX "transformer."

typedef struct tensor_name {
  char text[64];
} tensor_name;

static tensor_name name_of(const char *prefix, const gpt_parameter *parameter) {
  tensor_name name;
  snprintf(name.text, sizeof name.text, "%s%s", prefix, parameter->name);
  return name;
}

static tess_file *open_weights(tess_context *ctx, const char *folder) {
  static const char *const names[] = {"model.safetensors", "model.safetensors.index.json"};
  for (int i = 0; i < 2; i++) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, names[i]);
    if (tess_agree(ctx, access(path, F_OK) == 0 ? TESS_OK : tess_fail(TESS_ERROR_IO, "absent"))) {
      continue;
    }
    return tess_file_open(ctx, path, NULL);
  }
  tess_fail(TESS_ERROR_NOT_FOUND, "\"%s\" has no %s and no %s", folder, names[0], names[1]);
  return NULL;
}

/* A restore that reshapes would take a transposed matrix too. What is missing is left to it. */
static tess_status check_shape(const tess_file *file, const char *name, tess_shape wanted) {
  tess_file_entry entry = {.size = sizeof entry};
  const int64_t index = tess_file_find(file, name);
  if (index < 0) return TESS_OK;
  TESS_TRY(tess_file_read_entry(file, index, &entry));
  if (entry.dtype < TESS_F16) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "the tensor \"%s\" is %s, not of floats", name,
                     tess_dtype_name(entry.dtype));
  }
  if (tess_shape_equal(entry.shape, wanted)) return TESS_OK;
  char shapes[2][200] = {"", ""};
  for (int i = 0; i < 2; i++) {
    const tess_shape shape = i ? wanted : entry.shape;
    for (int axis = 0, length = 0; axis < shape.ndim; axis++) {
      length +=
          sprintf(shapes[i] + length, "%s%lld", axis ? ", " : "", (long long)shape.dims[axis]);
    }
  }
  return tess_fail(TESS_ERROR_MISMATCH, "the tensor \"%s\" is [%s], and config.json makes it [%s]",
                   name, shapes[0], shapes[1]);
}

static tess_status read_weights(const gpt_model *model, tess_file *file) {
  TESS_TRY(tess_status_of(file));
  const bool prefixed = tess_file_find(file, PREFIX "wte.weight") >= 0 ||
                        tess_file_find(file, PREFIX "wpe.weight") >= 0;
  const char *prefix = prefixed ? PREFIX : "";
  tensor_name deeper;
  snprintf(deeper.text, sizeof deeper.text, "%sh.%d.ln_1.weight", prefix,
           (int)model->config.layers);
  if (tess_file_find(file, deeper.text) >= 0) {
    return tess_fail(TESS_ERROR_MISMATCH, "the tensor \"%s\" is past the layers of config.json",
                     deeper.text);
  }
  tess_state *state = tess_state_create(model->ctx);
  for (int i = 0; i < model->parameter_count; i++) {
    const gpt_parameter *parameter = &model->parameters[i];
    const tensor_name name = name_of(prefix, parameter);
    TESS_TRY(check_shape(file, name.text, parameter->flat_shape));
    TESS_TRY(tess_state_add(state, name.text, parameter->array));
  }
  return tess_file_restore(file, state,
                           TESS_OPTIONS(tess_restore_options, .cast = 1, .reshape = 1));
}

tess_status gpt_import(const gpt_model *model, const char *folder) {
  const tess_scope scope = tess_scope_open(model->ctx);
  const tess_status status = read_weights(model, open_weights(model->ctx, folder));
  tess_scope_close(scope);
  return status == TESS_OK ? TESS_OK : tess_fail(status, "--init: %s", tess_last_error());
}

static tess_status check_writable(const char *folder) {
  char inside[PATH_MAX + 32];
  snprintf(inside, sizeof inside, "%s/.", folder);
  if ((mkdir(folder, 0777) == 0 || errno == EEXIST) && access(inside, W_OK) == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_IO, "cannot write to the export folder \"%s\": %s", folder,
                   strerror(errno));
}

tess_status gpt_prepare_export(tess_context *ctx, const char *folder) {
  return tess_agree(ctx, tess_rank(ctx) == 0 ? check_writable(folder) : TESS_OK);
}

static tess_status write_weights(const gpt_model *model, const char *path) {
  tess_state *state = tess_state_create(model->ctx);
  for (int i = 0; i < model->parameter_count; i++) {
    const gpt_parameter *parameter = &model->parameters[i];
    tess_array *flat = tess_reshape(tess_detach(parameter->array), parameter->flat_shape);
    TESS_TRY(tess_state_add(state, name_of(PREFIX, parameter).text, flat));
  }
  return tess_save(state, path, NULL);
}

tess_status gpt_export(const gpt_model *model, const char *folder) {
  char path[PATH_MAX + 32];
  snprintf(path, sizeof path, "%s/model.safetensors", folder);
  const tess_scope scope = tess_scope_open(model->ctx);
  const tess_status status = write_weights(model, path);
  tess_scope_close(scope);
  return status;
}
