/* A stand-in for the cuBLASLt calls that Tessera makes: one product with a bias. Its descriptors
 * lie in the caller's opaque structs. */
#include <cublasLt.h>
#include <string.h>

#include "gpu/cublas/gemm.h"
#include "gpu/runtime/emulator.h"

typedef struct __attribute__((may_alias)) operation {
  cublasComputeType_t compute;
  cublasOperation_t transa, transb;
  cublasLtEpilogue_t epilogue;
  char *bias;
} operation;

typedef struct __attribute__((may_alias)) layout {
  cudaDataType type;
  int64_t rows, columns, leading;
} layout;

/* cuBLASLt takes each pointer to be aligned to 256 bytes unless it is told otherwise. */
typedef struct __attribute__((may_alias)) preference {
  uint32_t schemes, alignments[4];
  uint64_t workspace_bytes;
} preference;

/* NVIDIA's advice for Hopper, and its requirement. */
enum { ADVISED_WORKSPACE_BYTES = 32 << 20, WORKSPACE_ALIGNMENT = 256 };

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType,
                                               cudaDataType_t scaleType) {
  if (size < sizeof(operation) || scaleType != CUDA_R_32F) return CUBLAS_STATUS_INVALID_VALUE;
  *(operation *)matmulDesc = (operation){computeType, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t cols,
                                                 int64_t ld) {
  if (size < sizeof(layout)) return CUBLAS_STATUS_INVALID_VALUE;
  *(layout *)matLayout = (layout){type, (int64_t)rows, (int64_t)cols, ld};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size) {
  if (size < sizeof(preference)) return CUBLAS_STATUS_INVALID_VALUE;
  *(preference *)pref = (preference){CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}};
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t size, const void *buf, size_t given) {
  if (size != given) tess_emulator_refuse("an attribute of cuBLASLt's has the wrong size");
  memcpy(field, buf, size);
  return CUBLAS_STATUS_SUCCESS;
}

#define SET(field) set(&(field), sizeof(field), buf, sizeInBytes)

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  operation *self = (operation *)matmulDesc;
  switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(self->transa);
    case CUBLASLT_MATMUL_DESC_TRANSB: return SET(self->transb);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(self->epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(self->bias);
    default: tess_emulator_refuse("the cuBLASLt stand-in does not know the attribute %d", attr);
  }
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  preference *self = (preference *)pref;
  switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(self->workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(self->schemes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(self->alignments[0]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(self->alignments[1]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(self->alignments[2]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(self->alignments[3]);
    default: tess_emulator_refuse("the cuBLASLt stand-in does not know the preference %d", attr);
  }
}

/* A product that is large enough to be padded needs all that is allowed. Others need a little, or
 * nothing if they have few columns. */
static uint64_t workspace_for(const layout *a, const layout *d, uint64_t allowed) {
  const int64_t terms = a->rows * a->columns * d->columns;
  return terms >= 1 << 27 ? allowed : (uint64_t)d->columns / 16 * 64;
}

/* The algorithm keeps the preference, which the product is then held to. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference_, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
  if (!lightHandle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!operationDesc || !Adesc || !Bdesc || !Cdesc || !Ddesc || requestedAlgoCount < 1) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const preference *wanted = (const preference *)preference_;
  if (wanted->schemes & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) {
    tess_emulator_refuse("cuBLASLt was allowed to add the parts of a product in 16 bits");
  }
  if (wanted->workspace_bytes < ADVISED_WORKSPACE_BYTES) {
    tess_emulator_refuse("cuBLASLt was allowed less workspace than its fastest kernels may need");
  }
  preference needed = *wanted;
  needed.workspace_bytes =
      workspace_for((const layout *)Adesc, (const layout *)Ddesc, wanted->workspace_bytes);
  *heuristicResultsArray =
      (cublasLtMatmulHeuristicResult_t){.workspaceSize = needed.workspace_bytes};
  *(preference *)&heuristicResultsArray->algo = needed;
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static matrices matrix_of(const void *data, cublasLtMatrixLayout_t described, bool transposed) {
  const layout *x = (const layout *)described;
  return (matrices){(char *)data, tess_emulated_dtype_of(x->type), transposed, x->rows, x->columns,
                    x->leading};
}

static void require_usable(const void *workspace, size_t bytes) {
  if (bytes == 0) return;
  if ((uintptr_t)workspace % WORKSPACE_ALIGNMENT != 0) {
    tess_emulator_refuse("cuBLASLt's workspace is not aligned to %d bytes", WORKSPACE_ALIGNMENT);
  }
  if (tess_emulator_memory_of(workspace, bytes) != TESS_EMULATOR_DEVICE) {
    tess_emulator_refuse("cuBLASLt's workspace is not within device memory");
  }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  if (!lightHandle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const operation *self = (const operation *)computeDesc;
  if (self->epilogue != CUBLASLT_EPILOGUE_BIAS || !self->bias || C != D || Cdesc != Ddesc ||
      !algo) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (workspaceSizeInBytes < ((const preference *)algo)->workspace_bytes) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  require_usable(workspace, workspaceSizeInBytes);
  const void *const pointers[] = {A, B, C, D};
  for (int i = 0; i < 4; i++) {
    if ((uintptr_t)pointers[i] % ((const preference *)algo)->alignments[i] == 0) continue;
    tess_emulator_refuse("a matrix is less aligned than cuBLASLt was told");
  }
  const matrices a = matrix_of(A, Adesc, self->transa != CUBLAS_OP_N);
  const matrices b = matrix_of(B, Bdesc, self->transb != CUBLAS_OP_N),
                 c = matrix_of(D, Ddesc, false);
  const int64_t k = a.transposed ? a.rows : a.columns;
  if ((a.transposed ? a.columns : a.rows) != c.rows || (b.transposed ? b.columns : b.rows) != k ||
      (b.transposed ? b.rows : b.columns) != c.columns) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const matrices bias = {self->bias, c.dtype, false, c.rows, 1, c.rows};
  const gemm call = {a, b, c, k, 1, self->compute, bias, workspace, workspaceSizeInBytes};
  return tess_emulated_gemm(stream, call, alpha, beta);
}
