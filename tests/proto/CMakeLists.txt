tensorslice_test(codec_test SOURCES codec_test.cc LIBRARIES tensorslice::codec)
