tessera_suite(autograd PUBLIC SOURCES differences_test.c tape_test.c traffic_test.c
  LIBRARIES tessera_test_operations RANKS 1 2 3 4 MPI_RANKS 4 GPU_RANKS 2 4)
