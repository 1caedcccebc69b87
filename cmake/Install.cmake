# What `cmake --install` lays down. Paths within the prefix are relative, so it can be moved.
install(TARGETS tessera LIBRARY)
install(DIRECTORY include/tessera TYPE INCLUDE)

file(RELATIVE_PATH pkgconfig_to_lib
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pkgconfig_to_include
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/tessera.pc.in tessera.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tessera.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# tessera_program(NAME source...): an installed program, which sees the public headers alone.
function(tessera_program name)
  add_executable(${name}_program ${ARGN})
  target_link_libraries(${name}_program PRIVATE tessera m)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${name}_program PROPERTIES
    OUTPUT_NAME ${name} INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS ${name}_program RUNTIME)
endfunction()
