# It calls the public API alone, from whichever form of the library the test links.
add_library(tessera_test_draw STATIC draw.c)
target_link_libraries(tessera_test_draw PUBLIC tessera_harness)

tessera_unit(shard_api PUBLIC SOURCES kinds_test.c wire_test.c price_test.c
  LIBRARIES tessera_test_draw)
tessera_unit(shard_plans SOURCES boxes_test.c random_plans_test.c holding.c simulation.c
  LIBRARIES tessera_test_draw)
tessera_test(shard_plan_command
  COMMAND ${TESSERA_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/plan_command_test.py)
