tensorslice_test(engine_test
  SOURCES admission_test.cc allowance_test.cc result_stream_test.cc
  LIBRARIES tensorslice::cpu tensorslice::engine tensorslice::host)
