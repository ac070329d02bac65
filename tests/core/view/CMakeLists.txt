tensorslice_test(index_test
  SOURCES dialects_test.cc index_test.cc range_test.cc
  LIBRARIES tensorslice::core)
