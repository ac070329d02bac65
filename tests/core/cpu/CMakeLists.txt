tensorslice_test(cpu_test
  SOURCES subject.cc summary_test.cc
  LIBRARIES tensorslice::core tensorslice_backend_cases hwy::hwy)
