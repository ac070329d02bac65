add_subdirectory(kernels)
if(TENSORSLICE_BUILD_SERVICE)
  add_subdirectory(wire)
endif()
