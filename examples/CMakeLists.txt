file(GLOB sources CONFIGURE_DEPENDS gpt/*.c)
tessera_program(tessera-gpt ${sources})
target_link_libraries(tessera-gpt_program PRIVATE PkgConfig::JANSSON)

# These are to read and to run from the build folder, and are not installed.
foreach(name heat guest classifier)
  add_executable(${name} ${name}/${name}.c)
  target_link_libraries(${name} PRIVATE tessera m)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
endforeach()
target_link_libraries(guest PRIVATE MPI::MPI_C)
