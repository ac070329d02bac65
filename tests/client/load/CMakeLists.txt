tensorslice_test(load_test SOURCES load_test.cc LIBRARIES tensorslice::load)
