tensorslice_test(engine_test
  SOURCES admission_test.cc allowance_test.cc cache_test.cc request_test.cc scheduler_test.cc
  LIBRARIES tensorslice::cpu tensorslice::engine tensorslice::host)
