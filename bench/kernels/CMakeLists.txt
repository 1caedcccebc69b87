# Like the kernel tests, the benchmark takes its back end from the fixture that it is linked with.
add_library(tessera_kernel_bench OBJECT main.c layers.c memory.c)
target_include_directories(tessera_kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tessera_kernel_bench PUBLIC tessera_private)

add_executable(bench_kernels)
target_link_libraries(bench_kernels PRIVATE tessera_kernel_bench tessera_cpu_fixture tessera_internal)
