tensorslice_test(format_test SOURCES format_test.cc LIBRARIES tensorslice::format)
