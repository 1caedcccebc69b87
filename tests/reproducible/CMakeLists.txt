tessera_suite(reproducible PUBLIC SOURCES sums_test.c batch_test.c writes_test.c
  LIBRARIES tessera_test_draw tessera_test_folder MPI::MPI_C RANKS 1 2 3 4 MPI_RANKS 4 GPU_RANKS 3)
tessera_test(reproducible.checked RANKS 3 COMMAND $<TARGET_FILE:test_reproducible>
  ENVIRONMENT TESSERA_CHECK=1)
