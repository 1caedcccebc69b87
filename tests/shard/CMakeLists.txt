# It calls the public API alone, from whichever form of the library the test links.
add_library(tessera_test_draw STATIC draw.c)
target_link_libraries(tessera_test_draw PUBLIC tessera_harness)

add_library(tessera_test_simulation STATIC holding.c simulation.c)
target_link_libraries(tessera_test_simulation PUBLIC tessera_test_draw tessera_internal)

if(EXISTS ${PROJECT_SOURCE_DIR}/src/array/context.c)
tessera_unit(shard_random_plans SOURCES random_plans_test.c LIBRARIES tessera_test_simulation)
endif()
