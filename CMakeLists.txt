cmake_minimum_required(VERSION 3.25)
project(tensorslice VERSION 0.1.0 DESCRIPTION "NumPy indexing as a network service" LANGUAGES C CXX)

option(TENSORSLICE_BUILD_SERVICE "Build the server, the client and the command (needs gRPC)" ON)
option(TENSORSLICE_BUILD_TESTS "Build the tests" OFF)
option(TENSORSLICE_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(TENSORSLICE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Headers are most of the compile time, so the presets build each module as one file. The test preset
# does not, which keeps edits quick and shows a missing include.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_library(tensorslice_version INTERFACE)
add_library(tensorslice::version ALIAS tensorslice_version)
target_compile_definitions(tensorslice_version INTERFACE TENSORSLICE_VERSION="${PROJECT_VERSION}")

add_subdirectory(core)
if(TENSORSLICE_BUILD_SERVICE)
  add_subdirectory(proto)
  add_subdirectory(server)
  add_subdirectory(client)
endif()
if(TENSORSLICE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(TENSORSLICE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
