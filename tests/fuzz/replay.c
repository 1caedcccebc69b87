/* Runs a fuzz target on each file of a folder, whole and cut short, without libFuzzer. */
#include <dirent.h>
#include <sys/stat.h>

#include "core/memory.h"
#include "fuzz/target.h"

enum { MOST_CUTS = 256 };

static void replay(const char *path) {
  printf("%s\n", path);
  fflush(stdout);
  FILE *file = fopen(path, "rb");
  struct stat about;
  FUZZ_REQUIRE(file && fstat(fileno(file), &about) == 0);
  TESS_AUTO_FREE uint8_t *data = TESS_NEW(uint8_t, about.st_size);
  FUZZ_REQUIRE(fread(data, 1, (size_t)about.st_size, file) == (size_t)about.st_size);
  fclose(file);
  /* Each length has an allocation of its own, so that a sanitizer sees a read past it. */
  for (int64_t size = about.st_size; size >= 0; size -= 1 + about.st_size / MOST_CUTS) {
    TESS_AUTO_FREE uint8_t *start = tess_duplicate(data, size, 1);
    LLVMFuzzerTestOneInput(start, (size_t)size);
  }
}

int main(int argc, char **argv) {
  FUZZ_REQUIRE(argc == 2);
  struct dirent **entries;
  const int count = scandir(argv[1], &entries, NULL, alphasort);
  FUZZ_REQUIRE(count > 2); /* more than "." and ".." */
  for (int i = 0; i < count; i++) {
    TESS_AUTO_FREE char *path = tess_format("%s/%s", argv[1], entries[i]->d_name);
    if (entries[i]->d_name[0] != '.') replay(path);
    free(entries[i]);
  }
  free(entries);
  return 0;
}
