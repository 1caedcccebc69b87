/* The list of formats, and the choice among them. */
#include "io/format.h"

#include <stdio.h>
#include <string.h>

/* A file is read as the first that recognises it. */
static const tess_file_format *const formats[] = {&tess_checkpoint_format, NULL};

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

const tess_file_format *tess_format_to_read(const char *name, const tess_file *file) {
  if (name) return format_named(name);
  for (int i = 0; formats[i]; i++) {
    if (formats[i]->recognises(file)) return formats[i];
  }
  if (file->bytes == 0) return TESS_REFUSE(TESS_ERROR_DAMAGED, "it is empty, and not a checkpoint");
  return TESS_REFUSE(TESS_ERROR_DAMAGED,
                     "it is not a checkpoint, or its start is damaged (the formats read are: %s)",
                     all_names().text);
}

const tess_file_format *tess_format_to_write(const char *name, const char *path) {
  if (name) return format_named(name);
  const char *ending = strrchr(path, '.');
  for (int i = 0; ending && formats[i]; i++) {
    if (formats[i]->ending && strcmp(formats[i]->ending, ending) == 0) return formats[i];
  }
  return &tess_checkpoint_format;
}

void tess_outline_clear(tess_outline *outline) {
  free(outline->head);
  free(outline->offsets);
  *outline = (tess_outline){0};
}
