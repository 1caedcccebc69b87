/* Contexts, over a link that is a Python object, and their CUDA streams. */
#include "module.h"

/* From <tessera/cuda.h>, which would need NVIDIA's headers. */
struct CUstream_st;
tess_status tess_cuda_stream(const tess_context *ctx, struct CUstream_st **stream);
tess_status tess_cuda_follow(tess_context *ctx, struct CUstream_st *stream);
tess_status tess_cuda_precede(tess_context *ctx, struct CUstream_st *stream);
tess_status tess_cuda_finish(tess_context *ctx);
tess_status tess_cuda_device(const tess_context *ctx, int *device);

/* The views are writable even where they are only read, since PyTorch warns of any other. */
static PyObject *view_of(const void *data, int64_t bytes) {
  return PyMemoryView_FromMemory((char *)data, bytes, PyBUF_WRITE);
}

static PyObject *list_of(const tess_link_message *messages, int64_t count) {
  AUTO_OBJECT *list = PyList_New(0);
  for (int64_t i = 0; list && i < count; i++) {
    AUTO_OBJECT *message = Py_BuildValue("LN", (long long)messages[i].peer,
                                         view_of(messages[i].data, messages[i].bytes));
    if (!message || PyList_Append(list, message) != 0) return NULL;
  }
  return Py_XNewRef(list);
}

static PyObject *call_all_gather(PyObject *link, const void *mine, void *all, int64_t bytes) {
  AUTO_OBJECT *count = PyObject_GetAttrString(link, "rank_count");
  const int64_t rank_count = count ? PyLong_AsLongLong(count) : -1;
  if (rank_count < 0) return NULL;
  return PyObject_CallMethod(link, "all_gather", "NN", view_of(mine, bytes),
                             view_of(all, bytes * rank_count));
}

static tess_status all_gather(const void *mine, void *all, int64_t bytes, void *link) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  const tess_status status = status_of_result(call_all_gather(link, mine, all, bytes));
  PyGILState_Release(gil);
  return status;
}

static tess_status exchange(const tess_link_message *sends, int64_t send_count,
                            const tess_link_message *receives, int64_t receive_count, void *link) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  const tess_status status = status_of_result(PyObject_CallMethod(
      link, "exchange", "NN", list_of(sends, send_count), list_of(receives, receive_count)));
  PyGILState_Release(gil);
  return status;
}

FUNCTION(version) {
  PARSE("");
  return text_of(tess_version());
}

/* The caller keeps the links alive. */
FUNCTION(init) {
  tess_link link = {.size = sizeof link, .all_gather = all_gather, .exchange = exchange};
  tess_init_options options = {.size = sizeof options, .return_faults = 1};
  PyObject *foreground, *background;
  int gpu; /* or -1 */
  PARSE("LLOO(izzLdLLL)", &link.rank, &link.rank_count, &foreground, &background, &gpu,
        &options.device, &options.transport, &options.threads, &options.timeout,
        &options.scratch_bytes, &options.reproducible, &options.check);
  link.gpu = gpu == -1 ? NULL : &gpu;
  link.argument = foreground;
  link.background_argument = background == Py_None ? NULL : background;
  tess_context *ctx = WITHOUT_GIL(tess_init_link(&link, &options));
  return ctx ? PyLong_FromVoidPtr(ctx) : raise_failure();
}

ON_HANDLE(finalize)
ON_HANDLE(barrier)
ON_HANDLE(cuda_finish)

FUNCTION(has_faulted) {
  tess_context *ctx;
  PARSE("O&", POINTER(ctx));
  return PyBool_FromLong(tess_context_status(ctx) != TESS_OK);
}

/* It may wait for a background save, whose thread needs the GIL. */
FUNCTION(release) {
  void *handle;
  PARSE("O&", POINTER(handle));
  return STATUS((tess_release(handle), TESS_OK));
}

FUNCTION(agree) {
  tess_context *ctx;
  PyObject *failure;
  PARSE("O&O", POINTER(ctx), &failure);
  const tess_status mine = status_of_result(Py_NewRef(failure));
  return STATUS(tess_agree(ctx, mine));
}

FUNCTION(read_setup) {
  tess_context *ctx;
  PARSE("O&", POINTER(ctx));
  tess_setup setup = {.size = sizeof setup};
  REQUIRE(tess_read_setup(ctx, &setup));
#define TEXT(field) #field, text_of(setup.field)
  return Py_BuildValue("{si si sN sN sN sN sN sN sN sN}", "node_count", setup.node_count, "threads",
                       setup.threads, TEXT(device), TEXT(device_name), TEXT(device_note),
                       TEXT(cpu_level), TEXT(transport), TEXT(transport_note), TEXT(blas_version),
                       TEXT(device_warning));
}

FUNCTION(read_counters) {
  tess_context *ctx;
  PARSE("O&", POINTER(ctx));
  tess_counters counters = {.size = sizeof counters};
  REQUIRE(tess_read_counters(ctx, &counters));
#define COUNT(field) #field, (long long)counters.field
  return Py_BuildValue("{sL sL sL sL sL sL sL sL sL sL sL}", COUNT(sent_bytes),
                       COUNT(received_bytes), COUNT(shared_bytes), "link_bytes",
                       (long long)counters.mpi_bytes, COUNT(nccl_bytes), COUNT(moves),
                       COUNT(plans_made), COUNT(live_bytes), COUNT(peak_bytes), COUNT(pool_bytes),
                       COUNT(device_waits));
}

FUNCTION(cuda_device) {
  tess_context *ctx;
  PARSE("O&", POINTER(ctx));
  int device;
  REQUIRE(tess_cuda_device(ctx, &device));
  return PyLong_FromLong(device);
}

FUNCTION(cuda_stream) {
  tess_context *ctx;
  PARSE("O&", POINTER(ctx));
  struct CUstream_st *stream;
  REQUIRE(tess_cuda_stream(ctx, &stream));
  return PyLong_FromVoidPtr(stream);
}

#define WITH_STREAM(name)                         \
  FUNCTION(name) {                                \
    tess_context *ctx;                            \
    struct CUstream_st *stream;                   \
    PARSE("O&O&", POINTER(ctx), POINTER(stream)); \
    return STATUS(tess_##name(ctx, stream));      \
  }
WITH_STREAM(cuda_follow)
WITH_STREAM(cuda_precede)

PyMethodDef context_functions[] = {
    ROW(version),     ROW(init),        ROW(finalize),     ROW(has_faulted),   ROW(release),
    ROW(barrier),     ROW(agree),       ROW(read_setup),   ROW(read_counters), ROW(cuda_device),
    ROW(cuda_stream), ROW(cuda_follow), ROW(cuda_precede), ROW(cuda_finish),   {NULL}};
