# Which programs the options ask for.

set(tensorslice_builds_command OFF)
set(tensorslice_builds_server OFF)
if(TENSORSLICE_BUILD_SERVICE AND TENSORSLICE_BUILD_PROGRAMS)
  set(tensorslice_builds_command ON)
  if(NOT TENSORSLICE_CLIENT_ONLY)
    set(tensorslice_builds_server ON)
  endif()
endif()

if(TENSORSLICE_CLIENT_ONLY AND NOT TENSORSLICE_BUILD_SERVICE)
  message(FATAL_ERROR "TENSORSLICE_CLIENT_ONLY needs TENSORSLICE_BUILD_SERVICE")
endif()
if((TENSORSLICE_BUILD_TESTS OR TENSORSLICE_BUILD_BENCHMARKS)
   AND (TENSORSLICE_CLIENT_ONLY OR NOT TENSORSLICE_BUILD_PROGRAMS))
  message(FATAL_ERROR
    "Tests and benchmarks need TENSORSLICE_BUILD_PROGRAMS on, and TENSORSLICE_CLIENT_ONLY off")
endif()
