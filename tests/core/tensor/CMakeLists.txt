tensorslice_test(tensor_test SOURCES tensor_test.cc text_test.cc)
