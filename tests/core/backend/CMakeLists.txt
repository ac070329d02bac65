# The conformance cases, compiled once for the test programs of all back ends.
add_library(tensorslice_backend_cases OBJECT copy_test.cc fill_test.cc harness.cc view_test.cc)
target_link_libraries(tensorslice_backend_cases PUBLIC tensorslice_slice_model TBB::tbb)
target_compile_options(tensorslice_backend_cases PRIVATE -O0)
tensorslice_configure(tensorslice_backend_cases)
