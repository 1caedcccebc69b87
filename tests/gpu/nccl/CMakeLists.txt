add_library(tessera_emulated_nccl SHARED arithmetic.c calls.c communicator.c launch.c)
target_include_directories(tessera_emulated_nccl PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tessera_emulated_nccl
  PUBLIC tessera_emulated_runtime tessera_nccl_header PRIVATE m)
set_target_properties(tessera_emulated_nccl PROPERTIES C_VISIBILITY_PRESET default)

tessera_test_program(emulated_nccl SOURCES misuse_test.c LIBRARIES tessera_emulated_nccl)
tessera_test(emulated.nccl COMMAND $<TARGET_FILE:test_emulated_nccl> LABELS emulated-gpu)
