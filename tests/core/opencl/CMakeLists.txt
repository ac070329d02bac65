# A library, because bench/device holds these tests too.
add_library(tensorslice_opencl_cases OBJECT
  backend_test.cc device_plan_test.cc disguise.cc rig.cc subject.cc)
target_link_libraries(tensorslice_opencl_cases
  PUBLIC tensorslice::opencl tensorslice_backend_cases ${CMAKE_DL_LIBS})
target_compile_definitions(tensorslice_opencl_cases PUBLIC CL_TARGET_OPENCL_VERSION=120)
target_compile_options(tensorslice_opencl_cases PRIVATE -O0)
tensorslice_configure(tensorslice_opencl_cases)

tensorslice_program(opencl_test
  LIBRARIES tensorslice_opencl_cases tensorslice_backend_cases GTest::gtest_main)

# One process runs them all, so that the driver starts and compiles once.
add_test(NAME OpenCl COMMAND opencl_test)
set_tests_properties(OpenCl PROPERTIES TIMEOUT 600 ENVIRONMENT
  "ASAN_OPTIONS=use_sigaltstack=0;LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.txt")

tensorslice_preload(faulty_driver faulty_driver.cc)
target_include_directories(faulty_driver SYSTEM PRIVATE ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(faulty_driver PRIVATE CL_TARGET_OPENCL_VERSION=120)
