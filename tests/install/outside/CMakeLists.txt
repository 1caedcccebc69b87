# A user's project, in the words of docs/install.md. It finds an installed Tessera, or fetches one if
# TESSERA_URL is set.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES C)
add_executable(job ../tour.c)
target_link_libraries(job PRIVATE m)

file(READ ${CMAKE_CURRENT_SOURCE_DIR}/../../../docs/install.md page)
if(TESSERA_URL)
  string(REGEX MATCH "```cmake\n(include\\(FetchContent[^`]*)" found "${page}")
  string(REPLACE "URL GIT_TAG COMMIT" "\"${TESSERA_URL}\" GIT_TAG ${TESSERA_TAG}" lines
    "${CMAKE_MATCH_1}")
else()
  string(REGEX MATCH "```cmake\n(find_package[^`]*)" found "${page}")
  set(lines "${CMAKE_MATCH_1}")
  if(TESSERA_WANTED)
    string(REGEX REPLACE "Tessera [0-9.]+" "Tessera ${TESSERA_WANTED}" lines "${lines}")
  endif()
endif()
if(NOT found)
  message(FATAL_ERROR "docs/install.md has no such snippet")
endif()
cmake_language(EVAL CODE "${lines}")
