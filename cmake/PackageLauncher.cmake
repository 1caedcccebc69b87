# Run by cpack. dpkg-shlibdeps finds the MPI library's package, but not that of its launcher, without
# which Open MPI does not start even one rank.
if(CPACK_GENERATOR STREQUAL "DEB")
  get_filename_component(launcher "${CPACK_TESSERA_MPIEXEC}" REALPATH)
  execute_process(COMMAND dpkg-query --search "${launcher}" OUTPUT_VARIABLE owner ERROR_QUIET)
  if(NOT owner MATCHES "^([a-z0-9.+-]+):")
    message(FATAL_ERROR "No Debian package holds ${launcher}, so a .deb cannot depend on this MPI. "
      "Build with the system's MPI, or use cmake --install.")
  endif()
  set(CPACK_DEBIAN_TESSERA_PACKAGE_DEPENDS ${CMAKE_MATCH_1})
endif()
