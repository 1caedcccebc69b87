tessera_unit(device SOURCES pool_test.c buffer_test.c)
