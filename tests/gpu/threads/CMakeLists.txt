# Linking tessera_emulated_threads makes a target's C++ sources CUDA, run on the CPU.
add_library(tessera_emulated_threads STATIC fiber.c grid.c ordered_memory.c)
target_link_libraries(tessera_emulated_threads PUBLIC tessera_emulated_runtime Threads::Threads)

# A GPU faults on a misaligned access. Without the sanitizers' report, that is an illegal instruction.
set(options "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/language.h" -fvisibility=hidden
  -fno-strict-aliasing -ffp-contract=off -fno-math-errno
  -Wall -Wextra -Wshadow -Wno-unknown-pragmas -Wno-missing-field-initializers
  $<$<BOOL:${TESSERA_WERROR}>:-Werror>)
if(TESSERA_SANITIZE)
  list(APPEND options -O1 -g1)
else()
  list(APPEND options -O2 -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
target_compile_options(tessera_emulated_threads INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
target_compile_features(tessera_emulated_threads INTERFACE cxx_std_17)

get_target_property(sources tessera_cuda_kernels SOURCES)
add_library(tessera_emulated_kernels STATIC ${sources} checked_table.c)
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/table.cu PROPERTIES
  COMPILE_DEFINITIONS tess_cuda_kernels=tess_unchecked_kernels)
list(FILTER sources INCLUDE REGEX "\\.cu$")
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
target_include_directories(tessera_emulated_kernels PRIVATE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera_emulated_kernels
  PRIVATE tessera_emulated_threads Random123 PUBLIC tessera_emulated_cublas)

tessera_test_program(emulated_threads SOURCES threads_test.cpp LIBRARIES tessera_emulated_threads)
tessera_test(emulated.threads COMMAND $<TARGET_FILE:test_emulated_threads> LABELS emulated-gpu)
