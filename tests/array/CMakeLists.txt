add_library(tessera_test_tiles STATIC tiles.c)
target_link_libraries(tessera_test_tiles PUBLIC tessera_harness tessera_internal)

tessera_suite(array SOURCES create_test.c print_test.c
  LIBRARIES tessera_test_tiles tessera_test_draw
  RANKS 1 2 4 MPI_RANKS 3 GPU_RANKS 1 2 3 LINK_RANKS 2 4)
tessera_test(array.checked RANKS 2 COMMAND $<TARGET_FILE:test_array> ENVIRONMENT TESSERA_CHECK=1)
tessera_suite(storage_dtypes SOURCES storage_dtypes_test.c LIBRARIES tessera_test_files
  RANKS 1 4 MPI_RANKS 3 GPU_RANKS 4 LINK_RANKS 3)
