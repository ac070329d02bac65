tensorslice_program(tensorslice-server
  SOURCES device.cc flags.cc main.cc
  LIBRARIES tensorslice::cpu tensorslice::host tensorslice::process tensorslice::transport
            tensorslice::version absl::cleanup absl::time CLI11::CLI11)
add_dependencies(tensorslice-server tensorslice-hdf5)
if(TARGET tensorslice::opencl)
  target_link_libraries(tensorslice-server PRIVATE tensorslice::opencl)
  target_compile_definitions(tensorslice-server
    PRIVATE TENSORSLICE_HAS_OPENCL CL_TARGET_OPENCL_VERSION=120)
endif()
