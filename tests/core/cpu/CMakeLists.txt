tensorslice_test(cpu_test
  SOURCES copy_test.cc fill_test.cc harness.cc
  LIBRARIES tensorslice::core tensorslice_slice_model hwy::hwy TBB::tbb)
