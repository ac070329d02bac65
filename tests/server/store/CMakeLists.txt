tensorslice_test(store_test
  SOURCES naming_test.cc reading_test.cc upload_test.cc
  LIBRARIES tensorslice::core tensorslice::store Threads::Threads)
