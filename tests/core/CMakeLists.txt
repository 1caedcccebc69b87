tessera_unit(core SOURCES layout_test.c status_test.c)
