tensorslice_test(tensor_test SOURCES buffer_pool_test.cc tensor_test.cc text_test.cc)
