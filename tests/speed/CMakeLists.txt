# Benchmarks of the library's insides; those of its public API are in bench/.
add_executable(bench_projection projection.c)
target_link_libraries(bench_projection PRIVATE tessera_internal)

# Like the kernel tests, this one takes its back end from the fixture that it is linked with.
add_library(tessera_kernel_bench OBJECT measure.c layers.c memory.c)
target_include_directories(tessera_kernel_bench PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tessera_kernel_bench PUBLIC tessera_private)

add_executable(bench_kernels main.c)
target_link_libraries(bench_kernels PRIVATE tessera_kernel_bench tessera_cpu_fixture tessera_internal)

if(TESSERA_HAS_CUDA)
  add_executable(bench_gpu_kernels gpu.c)
  target_link_libraries(bench_gpu_kernels PRIVATE
    tessera_kernel_bench tessera_gpu_fixture tessera_cuda_kernels tessera_internal)
endif()

# Only to show that the program runs: emulated times mean nothing.
if(TESSERA_HAS_CUDA AND TESSERA_EMULATED_GPU)
  add_executable(bench_emulated_kernels gpu.c)
  target_link_libraries(bench_emulated_kernels PRIVATE
    tessera_kernel_bench tessera_emulated_fixture tessera_emulated_kernels tessera_internal)
  tessera_test(emulated.bench COMMAND $<TARGET_FILE:bench_emulated_kernels> target*
    ENVIRONMENT OPENBLAS_NUM_THREADS=1 LABELS emulated-gpu)
endif()
