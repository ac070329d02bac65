add_library(tensorslice_slice_model STATIC slice_model.cc)
target_link_libraries(tensorslice_slice_model PUBLIC tensorslice::plan tensorslice_test_support)
tensorslice_configure(tensorslice_slice_model)

tensorslice_test(plan_test
  SOURCES allocation_count.cc plan_test.cc
  LIBRARIES tensorslice_slice_model)
