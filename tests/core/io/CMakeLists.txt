tensorslice_test(io_test SOURCES io_test.cc LIBRARIES tensorslice::io Threads::Threads)
