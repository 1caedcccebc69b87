# The outside libraries, gathered in TESSERA_DEPENDENCIES. Nothing is downloaded.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(MPI 3 REQUIRED COMPONENTS C)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "Tessera needs a parallel HDF5, such as Debian's libhdf5-openmpi-dev")
endif()

set(TESSERA_BLAS openblas CACHE STRING "The pkg-config name of a library with CBLAS")
pkg_check_modules(CBLAS REQUIRED IMPORTED_TARGET ${TESSERA_BLAS})
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)

find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)
add_library(Random123 INTERFACE IMPORTED)
target_include_directories(Random123 INTERFACE ${RANDOM123_INCLUDE_DIR})

set(TESSERA_DEPENDENCIES MPI::MPI_C HDF5::HDF5 PkgConfig::CBLAS PkgConfig::XXHASH
  PkgConfig::JANSSON PkgConfig::PROTOBUF_C Random123 Threads::Threads ${CMAKE_DL_LIBS} m)
