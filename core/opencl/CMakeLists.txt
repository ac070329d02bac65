# The kernels are compiled at run time, so their text is built into the library.
foreach(file kernels.cl views.cl)
  file(READ ${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(CONFIGURE OUTPUT ${file}.inc CONTENT "R\"opencl(@text@)opencl\"\n" @ONLY)
endforeach()

tensorslice_module(opencl
  SOURCES api.cc backend.cc device.cc device_plan.cc launch.cc program.cc tiling.cc view_launch.cc
  PUBLIC tensorslice::plan OpenCL::OpenCL
  PRIVATE tensorslice::cpu)
target_include_directories(tensorslice_opencl PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Not public: a caller may use a later version.
target_compile_definitions(tensorslice_opencl PRIVATE CL_TARGET_OPENCL_VERSION=120)
