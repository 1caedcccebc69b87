/* host [WORD...]: a program that starts Tessera and multiplies, and prints what it sees as JSON.
 *   self       It asks for MPI_COMM_SELF, at MPI's least thread level.
 *   own-blas   It has loaded the library $OPENBLAS first, and set 3 threads.
 *   tight      Its address space is limited to 64 MiB more than it has before its first product.
 *   tight-init The same, before it opens its context. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <tessera/mpi.h>
#include <tessera/tessera.h>
#include <unistd.h>

enum { SIDE = 512 };

static bool has(char **words, const char *word) {
  while (*words && strcmp(*words, word) != 0) words++;
  return *words != NULL;
}

static int thread_count(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = -2; /* . and .. */
  while (tasks && readdir(tasks)) count++;
  if (tasks) closedir(tasks);
  return count;
}

static void limit_address_space(void) {
  char pages[64] = "";
  FILE *sizes = fopen("/proc/self/statm", "r");
  if (!sizes || !fgets(pages, sizeof pages, sizes)) exit(2);
  fclose(sizes);
  const rlim_t bytes = strtoull(pages, NULL, 10) * sysconf(_SC_PAGESIZE) + (64 << 20);
  setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes});
}

/* Each element of the product of two matrices of ones is their side. */
static double mean_of_product(tess_context *ctx, tess_dtype dtype) {
  tess_array *ones = tess_full(ctx, dtype, TESS_SHAPE(SIDE, SIDE), 1, tess_sharding_single(ctx, 0));
  double mean = 0;
  tess_item(tess_mean(tess_matmul(ones, ones), TESS_ALL_AXES), &mean);
  return mean;
}

int main(int argc, char **argv) {
  const int threads_at_main = thread_count();
  MPI_Init(&argc, &argv);
  int (*get_threads)(void) = NULL;
  if (has(argv, "own-blas")) {
    void *blas = dlopen(getenv("OPENBLAS"), RTLD_LAZY);
    void (*set_threads)(int);
    *(void **)&set_threads = dlsym(blas, "openblas_set_num_threads");
    *(void **)&get_threads = dlsym(blas, "openblas_get_num_threads");
    set_threads(3);
  }
  const int threads_before = thread_count();
  if (has(argv, "tight-init")) limit_address_space();
  tess_context *ctx =
      has(argv, "self") ? tess_init_mpi(MPI_COMM_SELF, NULL) : tess_init(&argc, &argv, NULL);
  tess_setup setup = {.size = sizeof setup};
  if (tess_read_setup(ctx, &setup) != TESS_OK) {
    fprintf(stderr, "%s\n", tess_last_error());
    return 1;
  }
  if (has(argv, "tight")) limit_address_space();
  const double f32 = mean_of_product(ctx, TESS_F32), f64 = mean_of_product(ctx, TESS_F64);
  const char *variable = getenv("OPENBLAS_NUM_THREADS");
  printf(
      "{\"products\": [%g, %g], \"blas\": \"%s\", \"warning\": \"%s\", \"variable\": \"%s\", "
      "\"threads_at_main\": %d, \"threads_started\": %d, \"own_threads\": %d}\n",
      f32, f64, setup.blas_version, setup.launch_warning, variable ? variable : "unset",
      threads_at_main, thread_count() - threads_before, get_threads ? get_threads() : 0);
  tess_finalize(ctx);
  MPI_Finalize();
  return 0;
}
