# Benchmarks. They are built with the tests, and no test times anything.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench/bin)
add_subdirectory(kernels)
