tensorslice_test(reader_test
  SOURCES fetching_test.cc partition_test.cc
  LIBRARIES tensorslice::cpu tensorslice::reader tensorslice_slice_model)
