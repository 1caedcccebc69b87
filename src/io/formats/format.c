/* The list of formats, and the choice among them. */
#include "io/formats/format.h"

#include <stdio.h>
#include <string.h>

#include "io/formats/formats.h"

/* A file is read as the first that recognises it. */
static const tess_file_format *const formats[] = {&tess_checkpoint_format,
                                                  &tess_bincode_format,
                                                  &tess_safetensors_format,
                                                  &tess_npy_format,
                                                  &tess_safetensors_index_format,
                                                  &tess_hdf5_format,
                                                  NULL};

/* What is often given in place of one of those, by its first bytes. */
static const struct {
  const char *start, *message;
} strangers[] = {
    {"PK\x03\x04", "a zip archive, as .npz and PyTorch's files are: save it as safetensors or npy"},
    {"\x1f\x8b\x08", "compressed with gzip: unpack it first"},
    {"version https://git-lfs", "a Git LFS pointer: fetch the file itself with `git lfs pull`"},
    {"\xff\xfe{", "UTF-16 text: save it as UTF-8"},
    {"\xfe\xff", "UTF-16 text: save it as UTF-8"}};

typedef struct format_names {
  char text[256];
} format_names;

static format_names all_names(void) {
  format_names names = {""};
  for (int i = 0; formats[i]; i++) {
    const size_t length = strlen(names.text);
    snprintf(names.text + length, sizeof names.text - length, "%s%s", i ? ", " : "",
             formats[i]->name);
  }
  return names;
}

static const tess_file_format *format_named(const char *name) {
  for (int i = 0; formats[i]; i++) {
    if (strcmp(formats[i]->name, name) == 0) return formats[i];
  }
  return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the format \"%s\" is not one of %s", name,
                     all_names().text);
}

bool tess_format_is_ending(const tess_file_format *format, const char *path) {
  const char *ending = strrchr(path, '.');
  return ending && format->ending && strcasecmp(format->ending, ending) == 0;
}

static const tess_file_format *format_ending(const char *path) {
  for (int i = 0; formats[i]; i++) {
    if (tess_format_is_ending(formats[i], path)) return formats[i];
  }
  return NULL;
}

const tess_file_format *tess_format_to_read(const char *name, const tess_file *file) {
  if (name) return format_named(name);
  for (int i = 0; formats[i]; i++) {
    if (formats[i]->recognises(file)) return formats[i];
  }
  if (file->bytes == 0) return TESS_REFUSE(TESS_ERROR_DAMAGED, "it is empty, and not a checkpoint");
  for (int i = 0; i < TESS_COUNT(strangers); i++) {
    if (strncmp(file->start, strangers[i].start, strlen(strangers[i].start)) != 0) continue;
    return TESS_REFUSE(TESS_ERROR_DAMAGED, "it is not a checkpoint, but %s", strangers[i].message);
  }
  if (format_ending(file->path)) return format_ending(file->path);
  return TESS_REFUSE(TESS_ERROR_DAMAGED,
                     "it is not a checkpoint, or its start is damaged (the formats read are: %s)",
                     all_names().text);
}

const tess_file_format *tess_format_to_write(const char *name, const char *path) {
  if (name) return format_named(name);
  return format_ending(path) ? format_ending(path) : &tess_checkpoint_format;
}
