/* Preloaded, it stands between the program and dlopen, as sanitizers and profilers do. The loader
 * then ignores the run path of the library that asks, so OpenBLAS is found only by its full path.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

__attribute__((visibility("default"))) void *dlopen(const char *file, int mode) {
  void *(*next)(const char *, int);
  *(void **)&next = dlsym(RTLD_NEXT, "dlopen");
  const bool by_name = file && strstr(file, "openblas") && !strchr(file, '/');
  return next(by_name ? "libnot-on-the-search-path.so" : file, mode);
}
