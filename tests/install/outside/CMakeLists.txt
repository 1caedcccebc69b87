# A user's project. It finds an installed Tessera, or fetches one if TESSERA_URL is set.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES C)

if(TESSERA_URL)
  include(FetchContent)
  FetchContent_Declare(Tessera GIT_REPOSITORY "${TESSERA_URL}" GIT_TAG ${TESSERA_TAG})
  FetchContent_MakeAvailable(Tessera)
else()
  find_package(Tessera ${TESSERA_WANTED} REQUIRED)
endif()

add_executable(job ../tour.c)
target_link_libraries(job PRIVATE Tessera::tessera m)
