add_subdirectory(tensor)
add_subdirectory(view)
add_subdirectory(io)

# Tensors and operations, with nothing that runs them. Needs only Abseil.
add_library(tensorslice_types INTERFACE)
add_library(tensorslice::types ALIAS tensorslice_types)
target_link_libraries(tensorslice_types INTERFACE tensorslice::tensor tensorslice::view)

if(tensorslice_builds_command OR NOT TENSORSLICE_CLIENT_ONLY)
  add_subdirectory(plan)
endif()

if(TENSORSLICE_BUILD_PROGRAMS)
  add_subdirectory(budget)
  add_subdirectory(storage)
  add_subdirectory(format)
endif()

if(tensorslice_builds_command)
  add_subdirectory(decode)
  add_subdirectory(encode)
  add_subdirectory(reader)
endif()

if(NOT TENSORSLICE_CLIENT_ONLY)
  add_subdirectory(cpu)
  if(OpenCL_FOUND)
    add_subdirectory(opencl)
  endif()

  # All that it takes to slice in-process.
  add_library(tensorslice_core INTERFACE)
  add_library(tensorslice::core ALIAS tensorslice_core)
  target_link_libraries(tensorslice_core INTERFACE tensorslice::plan tensorslice::cpu)
endif()
