/* Fuzzes the parsers of text: an input is a sharding's text form, or a mesh, "|" and a spec. */
#include <string.h>

#include "fuzz/sound_sharding.h"

static tess_sharding *parse_spec(const char *axes, const char *spec, int ranks) {
  TESS_AUTO(tess_mesh) mesh = tess_mesh_parse(axes, NULL, 0, ranks);
  return mesh ? tess_spec_parse(mesh, spec) : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *text = strndup((const char *)data, size);
  char *bar = strchr(text, '|');
  if (bar) *bar = '\0';
  for (int ranks = 4; ranks <= 12; ranks += 8) {
    TESS_AUTO(tess_sharding)
    sharding = bar ? parse_spec(text, bar + 1, ranks) : tess_text_parse(text, ranks);
    if (sharding) require_sound(sharding);
  }
  return 0;
}
