# The kernels are compiled at run time, so their text is built into the library.
file(READ kernels.cl kernel_source)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels.cl)
file(CONFIGURE OUTPUT kernels.cl.inc CONTENT "R\"opencl(@kernel_source@)opencl\"\n" @ONLY)

tensorslice_module(opencl
  SOURCES api.cc backend.cc device.cc device_plan.cc launch.cc program.cc tiling.cc
  PUBLIC tensorslice::plan OpenCL::OpenCL
  PRIVATE tensorslice::cpu)
target_include_directories(tensorslice_opencl PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Not public: a caller may use a later version.
target_compile_definitions(tensorslice_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
