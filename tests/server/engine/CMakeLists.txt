tensorslice_test(engine_test SOURCES result_stream_test.cc LIBRARIES tensorslice::cpu tensorslice::engine)
