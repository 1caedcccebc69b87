tessera_unit(device SOURCES pool_test.c buffer_test.c)
tessera_suite(host_memory SOURCES host_memory_test.c LIBRARIES tessera_test_folder RANKS 1)
tessera_suite(forks PUBLIC SOURCES forks_test.c RANKS 1 2)
