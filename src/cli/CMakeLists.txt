# Each file in commands/ registers itself with CLI_COMMAND. `bench` calls MPI for its baselines.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
tessera_program(tessera ${sources})
target_include_directories(tessera_program PRIVATE .)
target_link_libraries(tessera_program PRIVATE PkgConfig::JANSSON MPI::MPI_C m)
