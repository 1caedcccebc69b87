# Each file in commands/ registers itself with CLI_COMMAND.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
tessera_program(tessera ${sources})
target_include_directories(tessera_program PRIVATE .)
target_link_libraries(tessera_program PRIVATE MPI::MPI_C PkgConfig::JANSSON)
if(NOT EXISTS ${PROJECT_SOURCE_DIR}/src/array/context.c)
  set_target_properties(tessera_program PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
